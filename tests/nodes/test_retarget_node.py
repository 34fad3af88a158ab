"""RetargetMotion through POST /prompt, with the real SAM and DINOv2 weights."""

import numpy as np
import pytest
import torch
from PIL import Image

from support.clips import write_bouncing_ball
from support.compare import compute_relative_error
from support.graphs import build_encode_graph, build_i2v_graph, generate_latent, write_test_files
from support.server import create_node, start_server

HEIGHT, WIDTH, WALL_COLOR = 128, 160, (200, 210, 190)
MASK, TRACKS, IMAGE, VIDEO_WIDTH, VIDEO_HEIGHT = range(1, 6)


def make_disc(x, y, radius):
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    return np.hypot(columns + 0.5 - x, rows + 0.5 - y) <= radius


def write_images(directory):
    image, large_disc = np.full((HEIGHT, WIDTH, 4), (*WALL_COLOR, 255), np.uint8), make_disc(80, 30, 18)
    image[large_disc], image[make_disc(40, 60, 12)] = (200, 0, 0, 255), (0, 0, 90, 255)
    Image.fromarray(image[..., :3]).save(directory / "start.png")
    image[58:62, 34:46, 3] = 0  # as the mask editor saves a scribble
    Image.fromarray(image).save(directory / "scribbled.png")
    Image.fromarray(np.roll(image, -22, axis=1)).save(directory / "off-centre.png")
    image[~large_disc] = 0
    Image.fromarray(image).save(directory / "cut-out.png")
    Image.new("RGB", (WIDTH, HEIGHT), (0, 255, 0)).save(directory / "green.png")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_qwen, sam_directory, dino_directory):
    base = tmp_path_factory.mktemp("retarget")
    (base / "input").mkdir()
    write_test_files(base, tiny_qwen)
    write_images(base / "input")
    write_bouncing_ball(base / "input" / "ball.mp4", fps=12)
    with start_server(base, "--cache-lru", "100") as started:  # so that the clip is tracked once
        yield started


def build_guide_graph(image="start.png", side=32, **inputs):
    inputs = {"width": side, "height": side, "length": 5, "fps": 8, **inputs}
    return {
        "clip": create_node("LoadVideo", file="ball.mp4"),
        "image": create_node("LoadImage", image=image),
        "motion": create_node("TrackMotion", video=("clip", 0)),
        "guide": create_node("RetargetMotion", motion=("motion", 0), image=("image", 0), mask=("image", 1), **inputs),
    }


def build_wan_graph(strength=1.0, physics=0.0, **guide):
    graph = build_i2v_graph(build_encode_graph(), physics) | build_guide_graph(**guide)
    wires = {"model": ("shift0", 0), "low_noise": ("shift1", 0), "vae": ("vae", 0), "guide": ("guide", 0)}
    graph["guidance"] = create_node("MotionGuidance", mask=("guide", MASK), strength=strength, **wires)
    for index in range(2):
        graph[f"sampler{index}"]["inputs"]["model"] = ("guidance", index)
    return graph


def run_and_read_images(server, graph, **wires):
    """Returns the graph's outputs, and the frames [count, height, width, 3] on each of `wires`."""
    saves = {
        f"save {name}": create_node("SaveImage", images=wire, filename_prefix=name) for name, wire in wires.items()
    }
    outputs = server.run(graph | saves)["outputs"]
    paths = ([server.base / "output" / file["filename"] for file in outputs[name]["images"]] for name in saves)
    return outputs, *(np.array([Image.open(path) for path in batch], int) for batch in paths)


def test_clip_steers_both_experts_to_a_saved_video(server):
    plain, guided = (
        generate_latent(server, build_i2v_graph(build_encode_graph(), 0.0)),
        generate_latent(server, build_wan_graph()),
    )
    assert torch.equal(generate_latent(server, build_wan_graph(0.0)), plain)
    graphs = build_wan_graph(physics=1.0), build_wan_graph(image="scribbled.png")
    assert (
        min(compute_relative_error(other, guided) for other in [plain, *(generate_latent(server, g) for g in graphs)])
        > 1e-3
    )


@pytest.mark.parametrize(
    ("image", "centroid"), [("start.png", (48, 22)), ("scribbled.png", (18, 45)), ("cut-out.png", (48, 22))]
)
def test_guide_is_previewed_without_wan_and_starts_with_wans_own_crop(server, image, centroid):
    graph = build_guide_graph(image, 96, floor=0.94) | {
        "scaled": create_node(
            "ImageScale", image=("image", 0), upscale_method="bilinear", width=96, height=96, crop="center"
        ),
        "masks": create_node("MaskToImage", mask=("guide", MASK)),
    }
    wires = {"guide": ("guide", 0), "start": ("guide", IMAGE), "scaled": ("scaled", 0), "masks": ("masks", 0)}
    outputs, guide, start, scaled, masks = run_and_read_images(server, graph, **wires)
    # The scene is 8-bit, and SaveImage truncates.
    assert np.array_equal(guide[:1], start) and abs(start - scaled).max() <= 1
    assert np.argwhere(masks[0, ..., 0]).mean(0)[::-1] == pytest.approx(centroid, abs=1.5)
    assert np.argwhere(masks[-1, ..., 0])[:, 0].mean() > 60
    assert Image.open(server.base / "temp" / outputs["guide"]["picture"][0]).n_frames == 5


def test_size_follows_the_image_by_default(server):
    graph = build_guide_graph(side=0)
    graph["blank"] = create_node(
        "EmptyImage", width=("guide", VIDEO_WIDTH), height=("guide", VIDEO_HEIGHT), batch_size=1, color=0
    )
    _, start, blank = run_and_read_images(server, graph, start=("guide", IMAGE), blank=("blank", 0))
    assert start.shape == blank.shape == (1, 576, 704, 3)


def test_background_replaces_the_inpainting(server):
    graph = build_guide_graph(side=96, floor=0.94, background=("green", 0))
    _, guide = run_and_read_images(
        server, graph | {"green": create_node("LoadImage", image="green.png")}, guide=("guide", 0)
    )
    assert guide[0, 22, 48].tolist() == [200, 0, 0] and guide[-1, 22, 48].tolist() == [0, 255, 0]


def test_off_centre_crop_needs_the_image_output(server):
    graph = build_wan_graph(image="off-centre.png")
    assert "Connect this node's image output" in server.get_error_message(graph)
    graph["i2v"]["inputs"]["start_image"] = ("guide", IMAGE)
    assert "The crop is off-centre" in server.run(graph)["outputs"]["guide"]["text"][0]


def test_wan_move_accepts_the_tracks(server):
    graph = build_i2v_graph(build_encode_graph(), 0.0) | build_guide_graph()
    plain = generate_latent(server, graph)
    graph["i2v"] = create_node("WanMoveTrackToVideo", **graph["i2v"]["inputs"], tracks=("guide", TRACKS), strength=1.0)
    assert compute_relative_error(generate_latent(server, graph), plain) > 1e-3


def test_errors_name_the_remedy(server):
    assert "length is 11, but Wan takes 4n+1 frames" in server.get_error_message(build_guide_graph(length=11))
    assert "scene is not valid JSON" in server.get_error_message(build_guide_graph(scene="{"))
    assert "LTX-2 takes 8n+1" in server.get_error_message(build_guide_graph(side=64, length=13, model_family="LTX-2"))
    assert "Lower width, height or length" in server.get_error_message(build_guide_graph(side=4096, length=81))
    graph = build_guide_graph() | {"two": create_node("RepeatImageBatch", image=("image", 0), amount=2)}
    graph["guide"]["inputs"]["image"] = ("two", 0)
    assert "ImageFromBatch" in server.get_error_message(graph)


def test_a_blank_mask_and_a_support_edit_reuse_the_cached_scene(monkeypatch):
    from comfyui_viper.models.motion.scene import SceneEdits, cache
    from comfyui_viper.models.progress import no_op_progress
    from comfyui_viper.nodes.host import scenes

    monkeypatch.setattr(scenes, "_cache", cache.SceneCache(str, object))
    for step in ("analyze_image", "find_subject", "complete_scene"):
        monkeypatch.setattr(cache, step, lambda *_: object())

    def analyze(level=0.0, mask=None, sam_name="sam", **edits):
        return scenes.get_scene_analysis(
            np.full((4, 4, 3), level, np.float32), mask, sam_name, SceneEdits(**edits), no_op_progress
        )

    first = analyze()
    assert analyze() is first and analyze(mask=torch.zeros(1, 64, 64)) is first
    assert first not in (analyze(1.0), analyze(mask=torch.eye(4)[None]), analyze(sam_name="other"))
    assert analyze(support_y=0.9) is first
    assert analyze(subject_points=((0.5, 0.5),)) is not first
