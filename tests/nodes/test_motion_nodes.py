"""The motion route through POST /prompt, with the real SAM weights."""

import json

import pytest

from comfyui_viper.models.motion.editing.points_input import compute_clip_hash
from comfyui_viper.models.video import FileVideoReader
from support.clips import write_bouncing_ball, write_clip
from support.graphs import build_describe_graph, build_encode_graph, write_test_files
from support.motions import render_ball_frames
from support.server import create_node, start_server


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_qwen, sam_directory):
    base = tmp_path_factory.mktemp("motion")
    (base / "input").mkdir()
    write_test_files(base, tiny_qwen)
    inputs = base / "input"
    write_bouncing_ball(inputs / "ball.mp4", fps=12)
    write_bouncing_ball(inputs / "dull.mp4", fps=12, restitution=0.4)
    frames = render_ball_frames(1.2, 10)
    write_clip(inputs / "minute.mp4", [frames[0]] * 400 + list(frames) + [frames[-1]] * 188, fps=10)
    write_clip(inputs / "still.mp4", [frames[0]] * 10, fps=10)
    with start_server(base) as started:
        yield started


def test_the_closest_of_a_list_of_videos_comes_out(server):
    graph = {
        "clip": create_node("LoadVideo", file="ball.mp4"),
        "motion": create_node("TrackMotion", video=("clip", 0)),
        "dull": create_node("LoadVideo", file="dull.mp4"),
        "first": create_node("GetVideoComponents", video=("dull", 0)),
        "second": create_node("GetVideoComponents", video=("clip", 0)),
        "inverted": create_node("ImageInvert", image=("second", 0)),
        "batch": create_node("ImageBatch", image1=("first", 0), image2=("inverted", 0)),
        "list": create_node("RebatchImages", images=("batch", 0), batch_size=24),
        "videos": create_node("CreateVideo", images=("list", 0), fps=12),
        "compare": create_node("CompareMotion", motion=("motion", 0), videos=("videos", 0)),
        "scores": create_node("PreviewAny", source=("compare", 1)),
        "closest": create_node("TrackMotion", video=("compare", 0)),
    }
    outputs = server.run(graph)["outputs"]
    dull, same = map(float, outputs["scores"]["text"])
    assert same > 0.9 > 0.6 > dull and "Restitution: 0.7" in outputs["closest"]["text"][0]


def test_a_short_event_is_described_and_encoded_and_its_times_are_shown(server):
    graph = build_describe_graph() | build_encode_graph(clip="minute.mp4")
    outputs = server.run(graph)["outputs"]
    graph["motion"] = create_node("TrackMotion", video=("clip", 0))
    graph["describe"]["inputs"]["motion"] = ("motion", 0)
    measured = server.run(graph)["outputs"]["describe"]
    for output in (outputs["describe"], outputs["physics"], measured):
        times = output["frames"][0][2]
        assert 39 < times[0] <= 40.1 and 41 < times[-1] < 42.5
    assert measured["text"] != outputs["describe"]["text"]


def test_errors_name_the_remedy(server):
    graph = {
        "clip": create_node("LoadVideo", file="still.mp4"),
        "motion": create_node("TrackMotion", video=("clip", 0)),
    }
    assert "DescribePhysics" in server.get_error_message(graph)
    graph["motion"]["inputs"]["points"] = '{"span": 1}'
    assert "points.span must be an array of 2 items" in server.get_error_message(graph)


def test_points_apply_only_to_the_clip_that_they_were_made_on(server):
    def track_clip(clip_hash):
        points = json.dumps({"clip": clip_hash, "span": [0.3, 1.3]})
        graph = {
            "clip": create_node("LoadVideo", file="ball.mp4"),
            "motion": create_node("TrackMotion", video=("clip", 0), points=points),
        }
        output = server.run(graph)["outputs"]["motion"]
        return output["text"][0], json.loads((server.base / "temp" / output["editor"][0]).read_text())["span"]

    text, span = track_clip(compute_clip_hash(FileVideoReader(server.base / "input/ball.mp4")))  # as a command has it
    assert "another clip" not in text and span == pytest.approx([0.3, 1.3], abs=0.09)
    text, span = track_clip("other")
    assert text.startswith("The edits were made on another clip") and span == pytest.approx([0, 2], abs=0.01)
