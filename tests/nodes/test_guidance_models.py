"""MotionGuidance on LTX-2, MiniMax H3 and HunyuanVideo 1.5, and the templates for the first two."""

import json
from itertools import accumulate, cycle, islice
from types import SimpleNamespace

import av
import comfy.sample
import comfy.samplers
import pytest
import torch
from comfy.ldm.minimax.model import FRAME_PER_TOKEN
from comfy.nested_tensor import NestedTensor
from safetensors.torch import load_file

from comfyui_viper.nodes.guidance import MotionGuidance
from support import video_models
from support.browser import open_frontend
from support.compare import compute_relative_error
from support.guides import render_moving_square
from support.mllms import make_seeded_noise
from support.pack import ROOT
from support.server import create_node, start_server

SIZE, SEED, RELEASE_SIGMA = 128, 1, 0.92
SIGMAS_TO_RELEASE = f"1.0, 0.99, 0.975, 0.95, {RELEASE_SIGMA}"
FULL_SIGMAS = f"{SIGMAS_TO_RELEASE}, 0.5, 0.0"
LENGTHS = {"LTX-2": 25, "MiniMax H3": 22}
FRAME_GROUPS = {"LTX-2": [1, 8, 8, 8], "MiniMax H3": list(islice(cycle(FRAME_PER_TOKEN), 7))}
each_family = pytest.mark.parametrize("family", LENGTHS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("video_models")
    video_models.write_ltx_models(base / "models")
    video_models.write_h3_models(base / "models")
    packs = ROOT, ROOT / "tests/support/video_model_nodes.py"
    with start_server(base, "--cache-lru", "200", packs=packs) as server:
        yield server


def create_ltx_nodes():
    size = {"width": SIZE, "height": SIZE, "length": LENGTHS["LTX-2"], "batch_size": 1}
    audio = {"frames_number": LENGTHS["LTX-2"], "frame_rate": 25, "batch_size": 1}
    return {
        "model": create_node("CheckpointLoaderSimple", ckpt_name=video_models.LTX_CHECKPOINT),
        "clip": create_node("CLIPLoader", clip_name=video_models.LTX_TEXT_ENCODER, type="ltxv"),
        "text": create_node("CLIPTextEncode", clip=("clip", 0), text="a square"),
        "audio_vae": create_node("SilentAudioVAE"),
        "empty_video": create_node("EmptyLTXVLatentVideo", **size),
        "empty_audio": create_node("LTXVEmptyLatentAudio", audio_vae=("audio_vae", 0), **audio),
        "empty": create_node("LTXVConcatAVLatent", video_latent=("empty_video", 0), audio_latent=("empty_audio", 0)),
    }


def create_h3_nodes():
    return {
        "model": create_node("UNETLoader", unet_name=video_models.H3_DIT, weight_dtype="default"),
        "vae": create_node("VAELoader", vae_name=video_models.H3_VAE),
        "clip": create_node("CLIPLoader", clip_name=video_models.H3_TEXT_ENCODER, type="minimax"),
        "text": create_node("CLIPTextEncode", clip=("clip", 0), text="a square"),
        "empty": create_node("EmptyMiniMaxH3LatentAV", width=SIZE, height=SIZE, length=LENGTHS["MiniMax H3"]),
    }


def create_sampler_nodes(name, model, sigmas, latent=("empty", 0), noise="noise"):
    inputs = {"guider": (f"{name}_guider", 0), "sigmas": (f"{name}_sigmas", 0), "sampler": ("euler", 0)}
    return {
        f"{name}_guider": create_node("BasicGuider", model=model, conditioning=("text", 0)),
        f"{name}_sigmas": create_node("ManualSigmas", sigmas=sigmas),
        name: create_node("SamplerCustomAdvanced", noise=(noise, 0), latent_image=latent, **inputs),
    }


def create_graph(family, sigmas, model=("guidance", 0), **guidance_inputs):
    """Samples with `model`, and saves the encoded guide and the result's two streams."""
    graph, vae = (create_ltx_nodes(), ("model", 2)) if family == "LTX-2" else (create_h3_nodes(), ("vae", 0))
    inputs = {"model": ("model", 0), "vae": vae, "guide": ("square", 0), "mask": ("square", 1)}
    graph |= create_sampler_nodes("sampler", model, sigmas) | {
        "square": create_node("MovingSquare", length=LENGTHS[family], size=SIZE),
        "guidance": create_node("MotionGuidance", **inputs | {"foreground_sigma": RELEASE_SIGMA} | guidance_inputs),
        "noise": create_node("RandomNoise", noise_seed=SEED),
        "euler": create_node("KSamplerSelect", sampler_name="euler"),
        "encoded": create_node("VAEEncode", pixels=("square", 0), vae=vae),
        "streams": create_node("LTXVSeparateAVLatent", av_latent=("sampler", 0)),
    }
    for name, samples in {"guide": ("encoded", 0), "video": ("streams", 0), "audio": ("streams", 1)}.items():
        graph[name] = create_node("SaveLatent", samples=samples, filename_prefix=name)
    return graph


def run_graph(server, graph):
    outputs = server.run(graph)["outputs"]
    paths = {name: server.base / "output" / output["latents"][0]["filename"] for name, output in outputs.items()}
    return SimpleNamespace(**{name: load_file(path)["latent_tensor"] for name, path in paths.items()})


def assert_subject_is_noised_guide(latents, guide, noise, masks, frame_groups):
    """`latents` is a sampler's output at the release, which ComfyUI divides by 1 - sigma."""
    errors = ((1 - RELEASE_SIGMA) * latents - torch.lerp(guide, noise, RELEASE_SIGMA)).abs().amax((0, 1))
    cell_size = masks.shape[-1] // latents.shape[-1]
    expected = masks[[0, *accumulate(frame_groups[:-1])], ::cell_size, ::cell_size] > 0
    assert torch.equal(errors < 1e-5, expected)


@each_family
def test_exactly_the_subjects_cells_are_the_noised_guide_at_the_release(server, family):
    result = run_graph(server, create_graph(family, SIGMAS_TO_RELEASE))
    noise = comfy.sample.prepare_noise(NestedTensor([result.video, result.audio]), SEED).unbind()[0]
    masks = render_moving_square(LENGTHS[family], SIZE)[1]
    assert_subject_is_noised_guide(result.video, result.guide, noise, masks, FRAME_GROUPS[family])


@each_family
def test_audio_takes_the_stock_step_while_the_video_follows_the_guide(server, family):
    """The guide reaches the model's input only from the second step, so the first step's audio has to be stock."""
    actual = run_graph(server, create_graph(family, "1.0, 0.9"))
    expected = run_graph(server, create_graph(family, "1.0, 0.9", model=("model", 0)))
    assert torch.equal(actual.audio, expected.audio)
    assert compute_relative_error(actual.video, expected.video) > 1e-3


@each_family
def test_strength_0_is_bit_identical_to_stock(server, family):
    actual = run_graph(server, create_graph(family, FULL_SIGMAS, strength=0.0))
    expected = run_graph(server, create_graph(family, FULL_SIGMAS, model=("model", 0)))
    assert torch.equal(actual.video, expected.video)
    assert torch.equal(actual.audio, expected.audio)


def test_ltx_keyframes_appended_to_the_latent_are_left_alone(server):
    graph = create_graph("LTX-2", SIGMAS_TO_RELEASE)
    graph["first_frame"] = create_node("ImageFromBatch", image=("square", 0), batch_index=0, length=1)
    inputs = {"positive": ("text", 0), "negative": ("text", 0), "vae": ("model", 2), "latent": ("empty_video", 0)}
    graph["keyframe"] = create_node("LTXVAddGuide", image=("first_frame", 0), frame_idx=0, strength=1.0, **inputs)
    graph["empty"]["inputs"]["video_latent"] = ("keyframe", 2)
    graph["sampler_guider"]["inputs"]["conditioning"] = ("keyframe", 0)
    result = run_graph(server, graph)
    noise = comfy.sample.prepare_noise(result.video, SEED)
    masks = render_moving_square(LENGTHS["LTX-2"], SIZE)[1]
    assert_subject_is_noised_guide(result.video[:, :, :-1], result.guide, noise[:, :, :-1], masks, [1, 8, 8, 8])


def test_low_noise_connected_as_an_input_only_is_refused_even_when_the_node_is_cached(server):
    graph = create_graph("LTX-2", "1.0, 0.95", low_noise=("model", 0))
    graph["no_noise"] = create_node("DisableNoise")
    graph["streams"]["inputs"]["av_latent"] = ("second", 0)
    second_sampler = {"sigmas": "0.95, 0.9, 0.0", "latent": ("sampler", 0), "noise": "no_noise"}
    server.run(graph | create_sampler_nodes("second", ("guidance", 1), **second_sampler))
    message = server.get_error_message(graph | create_sampler_nodes("second", ("model", 0), **second_sampler))
    assert "This sampler stops at sigma 0.950" in message


def test_an_unguided_sampler_is_accepted_only_after_a_guided_one_in_its_own_chain(server):
    def create_chain(first_model, last_sigmas):
        return (
            create_graph("LTX-2", SIGMAS_TO_RELEASE, model=first_model)
            | create_sampler_nodes("middle", ("model", 0), f"{RELEASE_SIGMA}, 0.8", ("sampler", 0), "no_noise")
            | create_sampler_nodes("last", ("guidance", 1), last_sigmas, ("middle", 0), "no_noise")
            | {"no_noise": create_node("DisableNoise")}
            | {"streams": create_node("LTXVSeparateAVLatent", av_latent=("last", 0))}
        )

    server.run(create_chain(("guidance", 0), "0.8, 0.0"))
    assert (
        "sampler" in server.run(create_chain(("guidance", 0), "0.8, 0.4, 0.0"))["events"]["execution_cached"]["nodes"]
    )
    assert "does not come straight from a guided" in server.get_error_message(create_chain(("model", 0), "0.8, 0.0"))


def test_a_size_that_h3_cannot_sample_is_refused(server):
    graph = create_graph("MiniMax H3", FULL_SIGMAS)
    graph["square"]["inputs"]["size"] = 112
    assert "takes multiples of 32. Use 128. Set Retarget Motion's model_family" in server.get_error_message(graph)


@torch.inference_mode()
def test_hunyuan_video_15_follows_the_guide():
    model, guide = video_models.load_hunyuan_video_15(), make_seeded_noise("guide", 1, 32, 3, 8, 8)
    frames, masks = render_moving_square(9, SIZE)
    vae = SimpleNamespace(encode=lambda _: guide)
    guided, _ = MotionGuidance.execute(model, vae, frames, masks, foreground_sigma=RELEASE_SIGMA).result
    noise = comfy.sample.prepare_noise(guide, SEED)
    text = [[make_seeded_noise("text", 1, 8, video_models.TEXT_DIM), {"pooled_output": None}]]
    sigmas, sampler = torch.tensor(json.loads(f"[{SIGMAS_TO_RELEASE}]")), comfy.samplers.sampler_object("euler")
    output = comfy.sample.sample_custom(guided, noise, 1.0, sampler, sigmas, text, text, torch.zeros_like(guide))
    assert type(model.model).__name__ == "HunyuanVideo15"
    assert_subject_is_noised_guide(*map(model.model.process_latent_in, (output, guide)), noise, masks, [1, 4, 4])


@pytest.fixture(scope="module")
def frontend(browser, server, sam_directory, dino_directory):
    with open_frontend(browser, server) as frontend:
        yield frontend


def export_prompt(frontend):
    """The API graph, with a stand-in for the audio VAE, whose size ComfyUI fixes."""
    prompt = frontend.page.evaluate("async () => (await app.graphToPrompt()).output")
    for node_id, node in prompt.items():
        if node["class_type"] == "LTXVAudioVAELoader" or node["inputs"].get("vae_name") == video_models.H3_AUDIO_VAE:
            prompt[node_id] = create_node("SilentAudioVAE")
    return prompt


@pytest.mark.parametrize(
    ("family", "number", "fps", "values"),
    [("LTX-2", 8, 25, {}), ("MiniMax H3", 9, 24, {}), ("MiniMax H3", 9, 24, {"fast": True})],
)
def test_the_template_runs_on_its_samples(frontend, server, family, number, fps, values):
    frontend.open_template(f"VIPER {number} - Motion with {family}")
    frontend.set_widgets_on_all_nodes(width=SIZE, height=SIZE, length=LENGTHS[family], **values)
    outputs = server.run(export_prompt(frontend))["outputs"]
    (saved,) = (item for output in outputs.values() for item in output.get("images", []) if item["type"] == "output")
    with av.open(server.base / "output" / saved["subfolder"] / saved["filename"]) as video:
        assert video.streams.video[0].average_rate == fps
        assert len(video.streams.audio) == 1
        assert [(frame.width, frame.height) for frame in video.decode(video=0)] == [(SIZE, SIZE)] * LENGTHS[family]
    assert frontend.errors == []
