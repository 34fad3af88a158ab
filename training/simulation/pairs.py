"""Writes a dataset of pairs. Each depends only on the seed and its index, so it can be resumed or extended."""

import csv
import io
import json
import os
import sys
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from random import Random

import torch

from ...models.errors import ViperError
from ...models.files import read_json, read_text, write_bytes_atomically
from ...models.progress import Progress, no_op_progress
from ...models.video import write_video
from ..data.tables import MAX_TABLE_BYTES
from ..lock import lock_directory
from . import DEFAULT_PIXELS, EVENT_NAMES, SETTINGS_FILE
from .appearance import Appearance
from .events import EVENTS, PARAMETER_NAMES, InitialConditions, PhysicalParameters
from .workers import map_in_processes

TABLE_FILE = "metadata.csv"
COLUMNS = ("video", "prompt", "group", "event", *PARAMETER_NAMES)


@dataclass(frozen=True)
class ClipSpec:
    """Everything needed to render one clip of a pair."""

    name: str
    group: str
    event: str
    physics: PhysicalParameters
    conditions: InitialConditions
    appearance: Appearance

    def to_table_row(self) -> dict[str, object]:
        prompt = self.appearance.build_prompt(self.conditions)
        return {"video": self.name, "prompt": prompt, "group": self.group, "event": self.event, **self.physics}


@dataclass(frozen=True)
class SimulationConfig:
    seed: int = 0
    events: tuple[str, ...] = EVENT_NAMES
    pixels: int = DEFAULT_PIXELS

    def sample_pair(self, pair_index: int) -> list[ClipSpec]:
        event, specs = self.events[pair_index % len(self.events)], []
        group = f"{event}-{self.seed}-{pair_index:05}"
        physics = EVENTS[event].sample_parameters(Random(group))
        for name in (f"{group}-a.mp4", f"{group}-b.mp4"):
            conditions = EVENTS[event].sample_initial_conditions(rng := Random(name))
            appearance = Appearance.sample_random(rng, conditions, self.pixels)
            specs.append(ClipSpec(name, group, event, physics, conditions, appearance))
        return specs


def simulate_dataset(
    directory: Path, config: SimulationConfig, pair_count: int, job_count: int, progress: Progress = no_op_progress
) -> int:
    """Writes the missing pairs among the first `pair_count`, and returns their count. Rows are only appended."""
    check_rendering()
    _check_directory(directory, config)
    with lock_directory(directory, f"Another simulation is writing to {directory}. Wait for it, or choose another."):
        listed, present = _prepare_table(directory / TABLE_FILE), set(os.listdir(directory))
        complete = listed & present
        missing = [
            pair_index
            for pair_index in range(pair_count)
            if any(spec.name not in complete for spec in config.sample_pair(pair_index))
        ]
        progress("Simulating", 0, len(missing))
        with closing(map_in_processes(partial(write_pair, directory, config), missing, job_count)) as written:
            for written_count, specs in enumerate(written, 1):
                with (directory / TABLE_FILE).open("a", encoding="utf-8", newline="") as table:
                    rows = [spec.to_table_row() for spec in specs if spec.name not in listed]
                    csv.DictWriter(table, COLUMNS).writerows(rows)
                progress("Simulating", written_count, len(missing))
    return len(missing)


def check_rendering() -> None:
    """Selects the OpenGL backend, which must precede importing MuJoCo, and raises if it cannot render."""
    if sys.platform == "linux":  # one render thread in each worker process
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        import mujoco

        mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 16, 16).close()
    except Exception as error:  # PyOpenGL raises arbitrary exception types for a missing library
        remedy = (
            "Install OSMesa (`apt install libosmesa6`, or `dnf install mesa-libOSMesa`) and leave MUJOCO_GL unset, or "
            "set MUJOCO_GL=egl to render on a GPU."
            if sys.platform == "linux"
            else "Install the graphics card's driver, leave MUJOCO_GL unset, and run this on a desktop."
        )
        raise ViperError(f"MuJoCo cannot render here. {remedy} ({error})") from error


def write_pair(directory: Path, config: SimulationConfig, pair_index: int) -> list[ClipSpec]:
    from .mujoco_model import build_model
    from .rendering import render_clip

    specs = config.sample_pair(pair_index)
    for spec in specs:
        if not (directory / spec.name).exists():
            frames = render_clip(*build_model(spec.conditions, spec.physics, spec.appearance), spec.appearance.camera)
            write_video(directory / spec.name, torch.from_numpy(frames), spec.appearance.camera.fps)
    return specs


def _check_directory(directory: Path, config: SimulationConfig) -> None:
    expected = json.loads(json.dumps(asdict(config)))
    if (directory / SETTINGS_FILE).exists():
        actual = read_json(directory / SETTINGS_FILE)
        if changed := [key for key in expected if actual.get(key) != expected[key]]:
            values = {key: " ".join(value) if isinstance(value := actual.get(key), list) else value for key in changed}
            stored_options = " ".join(f"--{key} {value}" for key, value in values.items())
            raise ViperError(
                f"{directory} was simulated with {stored_options}. Pass the same, or choose another directory."
            )
    elif directory.exists() and (
        directory.is_file() or any(not name.startswith(".") for name in os.listdir(directory))
    ):
        raise ViperError(f"{directory} holds other files. Choose a new directory, such as {directory / 'simulated'}.")
    else:
        write_bytes_atomically(directory / SETTINGS_FILE, json.dumps(expected).encode() + b"\n")


def _prepare_table(table: Path) -> set[str]:
    """Returns the clip names in `table`, after adding the header or final newline that appending needs."""
    text = read_text(table, MAX_TABLE_BYTES) if table.exists() else ""
    rows = csv.DictReader(io.StringIO(text))
    if text and tuple(rows.fieldnames or ()) != COLUMNS:
        raise ViperError(f"The columns of {table} have been changed. Restore them, or move it away to have a new one.")
    if not text.endswith("\n"):
        with table.open("a", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerow(() if text else COLUMNS)
    return {row["video"] for row in rows}
