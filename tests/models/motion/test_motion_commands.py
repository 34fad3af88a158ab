"""`viper track` and `viper generate --motion`."""

import json
from unittest.mock import patch

import pytest
import torch
from PIL import Image

from comfyui_viper.cli import main
from comfyui_viper.demo import simulator
from comfyui_viper.models import video
from comfyui_viper.models.image import read_image
from comfyui_viper.models.motion.editing.image_file_hash import compute_workflow_image_hash
from comfyui_viper.models.motion.editing.scene_input import compute_image_hash
from support.clips import set_display_matrix, write_bouncing_ball


def run_cli(*args):
    return main([*map(str, args), "--device", "cpu"])


def test_track_prints_json_in_the_displayed_pixels_and_the_clips_time(tmp_path, capsys, sam_directory):
    clip = set_display_matrix(write_bouncing_ball(tmp_path / "ball é.mp4", size=(720, 1280), fps=15), -1, 0, 0, 1)
    assert run_cli("track", clip, "--json", "--start", 0.25, "--overlay", tmp_path / "path.png") == 0
    data = json.loads(capsys.readouterr().out)
    assert data["restitution"] == pytest.approx(0.75, abs=0.03)
    assert data["contacts"][:2] == pytest.approx([0.577, 1.443], abs=0.02)
    assert data["times"][0] == pytest.approx(4 / 15, abs=1e-3) and data["start"] < data["end"] <= data["times"][-1]
    assert data["centres"][0] == pytest.approx([1010, 208], abs=4)
    assert Image.open(tmp_path / "path.png").width == 640
    assert run_cli("track", clip, "--overlay", tmp_path / "path.png") == 1 and "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(("restitution", "gravity"), [(0.45, 4.0), (0.8, 10.0)])
def test_a_clip_steers_the_miniature(tmp_path, sam_directory, restitution, gravity):
    pytest.importorskip("diffusers")
    clip = write_bouncing_ball(tmp_path / "ball.mp4", size=(288, 96), fps=15, restitution=restitution, gravity=gravity)
    scene = simulator.BallScenes.sample_random(1, torch.Generator().manual_seed(1))
    Image.fromarray(scene.render_drops()[0, 0].numpy()).save(tmp_path / "start.png")

    def generate(name, *options):
        arguments = "--type", "miniature", "--image", tmp_path / "start.png", "--prompt", simulator.PROMPT
        with patch.object(video, "write_video", wraps=video.write_video) as write:  # x264 does not repeat itself
            assert run_cli("generate", *arguments, "--out", tmp_path / name, *options) == 0
        assert video.probe(tmp_path / name) == (32, 16, 13 / 8)
        return write.call_args.args[1]

    metres = float(simulator.FLOOR - simulator.RADIUS - scene.y) / simulator.PIXELS_PER_METRE
    for frames in (generate("guided.mp4", "--motion", clip), generate("guide.mp4", "--motion", clip, "--guide-only")):
        estimate = simulator.estimate_physics(frames)
        assert estimate[0] == pytest.approx(restitution, abs=0.1) and estimate[1] == pytest.approx(
            gravity * metres, rel=0.15
        )
    assert torch.equal(generate("off.mp4", "--motion", clip, "--motion-strength", 0), generate("plain.mp4"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--floor", 0.5], "Add --motion"),
        (["--motion", "a.mp4", "--floor", 300], "--floor is 300"),
        (["--motion", "a.mp4", "--steps", 1], "at least 2 steps"),
    ],
)
def test_motion_options_are_checked_first(tmp_path, capsys, options, message):
    arguments = "--type", "miniature", "--image", "start.png", "--prompt", "", "--out", tmp_path / "out.mp4"
    assert run_cli("generate", *arguments, *options) == 1 and message in capsys.readouterr().err


def test_points_and_scene_edit_the_guide_and_never_apply_to_other_inputs(
    tmp_path, capsys, sam_directory, dino_directory
):
    clip = write_bouncing_ball(tmp_path / "ball.mp4", size=(288, 96), fps=15)
    (tmp_path / "points.json").write_text('{"span": [0.2, 1.2]}')
    assert run_cli("track", clip, "--json", "--points", tmp_path / "points.json") == 0
    times = json.loads(capsys.readouterr().out)["times"]
    assert (times[0], times[-1]) == pytest.approx((0.2, 1.2), abs=0.07)
    assert run_cli("track", clip, "--points", '{"clip": "other"}') == 1 and "another clip" in capsys.readouterr().err
    assert run_cli("track", clip, "--points", "{") == 1 and "--points is not valid JSON" in capsys.readouterr().err

    pytest.importorskip("diffusers")
    scene = simulator.BallScenes.sample_random(1, torch.Generator().manual_seed(1))
    Image.fromarray(scene.render_drops()[0, 0].numpy()).save(image_path := tmp_path / "start.jpg", quality=100)
    command = "generate", "--type", "miniature", "--image", image_path, "--prompt", "", "--guide-only"
    command += "--motion", clip, "--points", tmp_path / "points.json", "--out", tmp_path / "guide.mp4"
    assert run_cli(*command, "--scene", '{"image": "other"}') == 1 and "another image" in capsys.readouterr().err
    assert run_cli(*command, "--scene", '{"clip": "other"}') == 1 and "another clip" in capsys.readouterr().err
    edits = {"image": compute_workflow_image_hash(image_path), "parameters": {"restitution": 0.4}}
    assert edits["image"] not in (None, compute_image_hash(read_image(image_path).numpy()))
    with patch.object(video, "write_video", wraps=video.write_video) as write:
        assert run_cli(*command, "--scene", json.dumps(edits)) == 0
    assert simulator.estimate_physics(write.call_args.args[1])[0] == pytest.approx(0.4, abs=0.1)
