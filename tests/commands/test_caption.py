import os
import socket
import subprocess
import sys

import pytest
import torch
from PIL import Image

from comfyui_viper.cli import main
from comfyui_viper.models import image
from comfyui_viper.models.openvision2 import load_captioner
from comfyui_viper.models.openvision2.detokenize import add_affixes
from comfyui_viper.models.video import first_frame
from support.clips import write_bouncing_ball
from support.openvision2 import make_random_image, write_openvision2
from support.pack import ROOT

MAX_TOKENS = 6


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_openvision2(tmp_path_factory.mktemp("models") / "模型 é", eos_gain=0)


@pytest.fixture(scope="module")
def compute_captions(model):
    captioner = load_captioner(model, torch.device("cpu"))
    return lambda *images: list(captioner.caption(images, MAX_TOKENS))


@pytest.fixture
def run_caption(model, capsys):
    def run_caption(*args):
        status = main(
            ["caption", "--model", str(model), "--max-tokens", str(MAX_TOKENS), "--device=cpu", *map(str, args)]
        )
        out, err = capsys.readouterr()
        return status, out.splitlines(), err

    return run_caption


def write_images(directory, *names):
    for seed, name in enumerate(names):
        (directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(make_random_image(seed).numpy()).save(directory / name, "PNG")
    return [make_random_image(seed) for seed in range(len(names))]


def read_captions(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_text("utf-8") for path in sorted(directory.rglob("*.txt"))
    }


def test_prints_one_caption_per_line_in_order_without_network_access(
    tmp_path, run_caption, compute_captions, monkeypatch
):
    attempts = []
    for name in ("getaddrinfo", "create_connection"):
        monkeypatch.setattr(socket, name, lambda *args, **kwargs: attempts.append(args))
    a, b, c = compute_captions(*write_images(tmp_path, "a.png", "b.png", "c.png"))
    assert run_caption(tmp_path / "c.png", tmp_path) == (0, [c, a, b, c], "")
    assert run_caption(tmp_path / "b.png", "--names")[1] == [f"{tmp_path / 'b.png'}\t{b}"]
    assert not read_captions(tmp_path)
    assert not attempts
    assert len({a, b, c}) == 3


def test_writes_text_files_beside_images_and_clips(tmp_path, run_caption, compute_captions):
    images = write_images(tmp_path, "a.v2.PNG", "猫 é.png", "sub/c.png", "._a.png", ".hidden/d.png")
    clip = write_bouncing_ball(tmp_path / "ball.mp4", seconds=0.5)
    (tmp_path / "metadata.csv").touch()
    a, cat, c, ball = compute_captions(*images[:3], first_frame(clip))
    assert run_caption(tmp_path, tmp_path / "ball.mp4", "--write")[::2] == (0, "3 written, 0 had a caption, 0 failed\n")
    assert read_captions(tmp_path) == {"a.v2.txt": a, "猫 é.txt": cat, "ball.txt": ball}
    assert run_caption(tmp_path, "--write", "--recursive") == (0, [c], "1 written, 3 had a caption, 0 failed\n")
    assert read_captions(tmp_path)["sub/c.txt"] == c


def test_overwrites_only_with_the_option(tmp_path, run_caption, compute_captions):
    a, b = compute_captions(*write_images(tmp_path, "a.png", "b.png"))
    (tmp_path / "a.txt").write_text("mine")
    (tmp_path / "b.txt").touch()
    assert run_caption(tmp_path, "--write", "--model", tmp_path / "never needed")[0] == 0
    assert read_captions(tmp_path) == {"a.txt": "mine", "b.txt": ""}
    assert run_caption(tmp_path, "--write", "--overwrite")[0] == 0
    assert read_captions(tmp_path) == {"a.txt": a, "b.txt": b}


@pytest.mark.parametrize("name", ["a.png.txt", "A.TXT", "a.caption", "captions/a.txt", "metadata.csv"])
def test_existing_prompt_in_another_file_is_not_shadowed(tmp_path, run_caption, name):
    write_images(tmp_path, "a.png", "b.png")
    (tmp_path / "captions").mkdir()
    (tmp_path / name).write_text("file_name,text\na.png,mine")
    assert run_caption(tmp_path, "--write")[::2] == (0, "1 written, 1 had a caption, 0 failed\n")
    assert {path.name for path in tmp_path.glob("*.txt")} - {name} == {"b.txt"}


def test_overwrite_replaces_the_text_file_that_training_reads(tmp_path, run_caption, compute_captions):
    (a,) = compute_captions(*write_images(tmp_path, "a.png"))
    (tmp_path / "a.png.txt").write_text("mine")
    assert run_caption(tmp_path, "--write", "--overwrite")[0] == 0
    assert read_captions(tmp_path) == {"a.png.txt": a}


def test_unparsed_file_that_may_hold_prompts_blocks_writing(tmp_path, run_caption):
    write_images(tmp_path, "a.png")
    (tmp_path / "list.json").write_text('{"a.png": "mine"}')
    status, _, errors = run_caption(tmp_path, "--write")
    assert status == 1
    assert "list.json may hold prompts" in errors
    assert not read_captions(tmp_path)


def test_text_file_created_during_the_run_is_kept(tmp_path, run_caption, monkeypatch):
    write_images(tmp_path, "a.png")
    read_image = image.read_image
    monkeypatch.setattr(image, "read_image", lambda path: (tmp_path / "a.txt").write_text("mine") and read_image(path))
    assert "a.txt appeared during the run" in run_caption(tmp_path, "--write")[2]
    assert read_captions(tmp_path) == {"a.txt": "mine"}


def test_unreadable_files_are_reported_and_the_others_are_captioned(tmp_path, run_caption, compute_captions):
    _, b, _, f = compute_captions(*write_images(tmp_path, "a.png", "b.png", "c.png", "f.png"))
    os.truncate(tmp_path / "a.png", 200)
    for name in ("c.png", "d.mp4", "e.heic"):
        (tmp_path / name).write_text("not an image")
    status, _, errors = run_caption(tmp_path, "--write")
    assert status == 1
    assert read_captions(tmp_path) == {"b.txt": b, "f.txt": f}
    *lines, summary = errors.splitlines()
    assert all(name in line for name, line in zip(("a.png", "c.png", "d.mp4", "e.heic"), lines, strict=True))
    assert summary == "2 written, 0 had a caption, 4 failed"


def test_two_files_with_one_stem_do_not_overwrite_each_other(tmp_path, run_caption, compute_captions):
    first, _ = compute_captions(*write_images(tmp_path, "a.jpg", "a.png"))
    status, _, errors = run_caption(tmp_path, "--write", "--overwrite")
    assert status == 1
    assert "a.png would share a.txt with a.jpg" in errors
    assert read_captions(tmp_path) == {"a.txt": first}


def test_save_failure_stops_the_run_and_leaves_no_temporary_file(tmp_path, run_caption):
    write_images(tmp_path, "a.png")
    (tmp_path / "a.txt").mkdir()
    status, _, errors = run_caption(tmp_path, "--write", "--overwrite")
    assert status == 1
    assert "Cannot save" in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "a.txt"]


@pytest.mark.parametrize(
    ("path", "option", "message"),
    [
        ("nothing", "--write", "There is no file or folder"),
        (".", "--write", "add --recursive"),
        ("sub", "--overwrite", "only applies to --write"),
        ("sub", "--max-tokens=129", "between 1 and 128"),
        ("sub", "--max-tokens=0", "between 1 and 128"),
        ("sub", "--device=abacus", "cannot use the device"),
    ],
)
def test_invalid_options_are_rejected_before_the_model_is_resolved(tmp_path, run_caption, path, option, message):
    write_images(tmp_path, "sub/a.png")
    status, lines, errors = run_caption(tmp_path / path, option, "--model", tmp_path / "no model")
    assert (status, lines) == (1, [])
    assert message in errors


@pytest.mark.slow
def test_resumes_after_a_kill(tmp_path, model, run_caption, compute_captions):
    captions = compute_captions(*write_images(tmp_path, *(f"{index:03}.png" for index in range(200))))
    command = [sys.executable, "-m", ROOT.name, "caption", tmp_path, "--write", "--model", model, "--device=cpu"]
    # The first caption has a letter outside ASCII, which must not stop the run either.
    assert not captions[0].isascii()
    options = {"cwd": ROOT.parent, "env": os.environ | {"PYTHONIOENCODING": "ascii"}, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, f"--max-tokens={MAX_TOKENS}"], **options) as process:
        assert process.stdout.readline()
        process.kill()
    saved_inodes = {path: path.stat().st_ino for path in tmp_path.glob("*.txt")}
    assert 0 < len(saved_inodes) < 200
    assert run_caption(tmp_path, "--write")[::2] == (
        0,
        f"{200 - len(saved_inodes)} written, {len(saved_inodes)} had a caption, 0 failed\n",
    )
    assert list(read_captions(tmp_path).values()) == captions
    assert all(path.stat().st_ino == inode for path, inode in saved_inodes.items())


def test_prefix_and_suffix_are_printed_and_saved(tmp_path, run_caption, compute_captions):
    (base_caption,) = compute_captions(*write_images(tmp_path, "a.png"))
    assert run_caption(tmp_path, "--write", "--prefix", "ohwx, ", "--suffix", "Film.")[1] == [
        f"ohwx, {base_caption} Film."
    ]
    assert read_captions(tmp_path) == {"a.txt": f"ohwx, {base_caption} Film."}
    assert add_affixes("A dog.", "", ", ohwx") == "A dog, ohwx"
