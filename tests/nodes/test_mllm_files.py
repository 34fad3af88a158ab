"""LoadVIPEREncoder on the single Qwen3-VL files of ComfyUI's own templates."""

import json
import shutil

import comfy.model_management as mm
import comfy.sd
import folder_paths
import pytest
import torch
from comfy_api.latest import InputImpl
from safetensors.torch import load_file, save_file

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.fp8 import quantize_fp8
from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.mllm.single_file import SingleFileCheckpoint
from comfyui_viper.nodes.host import mllm_files
from comfyui_viper.nodes.host.encoder import Encoder
from comfyui_viper.nodes.loader import LoadVIPEREncoder
from support.clips import write_bouncing_ball
from support.compare import compute_relative_error
from support.hub import serve_local_hub
from support.mllms import make_noise_clip, make_random_adapter, write_qwen

MODEL_NAME, BF16_FILE, FP8_FILE = (
    "Qwen3-VL-4B-Instruct",
    "qwen3vl_4b_bf16.safetensors",
    "qwen3vl_4b_fp8_scaled.safetensors",
)


@pytest.fixture(scope="module", params=[True, False], ids=["tied", "with a head"])
def hub_directory(request, tmp_path_factory):
    return write_qwen(tmp_path_factory.mktemp("hub") / MODEL_NAME, dtype=torch.bfloat16, tied=request.param)


@pytest.fixture
def hub(hub_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "models_dir", str(tmp_path))
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
    monkeypatch.setattr(
        folder_paths, "folder_names_and_paths", {"text_encoders": ([str(tmp_path / "text_encoders")], set())}
    )
    for directory in ("text_encoders", "viper"):
        (tmp_path / directory).mkdir()
    make_random_adapter(MODEL_NAME, frames=2).save(tmp_path / "viper" / "a.safetensors")
    files = {path.name: path.read_bytes() for path in hub_directory.iterdir()}
    with serve_local_hub({f"Qwen/{MODEL_NAME}": files}, tmp_path, monkeypatch) as server, torch.inference_mode():
        yield server
    mm.unload_all_models()


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return InputImpl.VideoFromFile(str(write_bouncing_ball(tmp_path_factory.mktemp("clips") / "ball.mp4")))


def write_single_file(directory, path, prefix="model.language_model."):
    weights = {name: value for shard in directory.glob("*.safetensors") for name, value in load_file(shard).items()}
    quant_config = torch.tensor(list(json.dumps({"format": "float8_e4m3fn"}).encode()), dtype=torch.uint8)
    for name in [name for name in weights if "fp8" in path.name and name.endswith("_proj.weight")]:
        weights[name], scale = quantize_fp8(weights[name], (0, 1), torch.float32)
        weights |= {f"{name}_scale": scale.view(()), name.replace("weight", "comfy_quant"): quant_config.clone()}
    weights = {name.replace("model.language_model.", prefix): value for name, value in weights.items()}
    assert comfy.sd.detect_te_model(weights).name.startswith("QWEN3VL")
    save_file(weights, path)
    return path


def describe_video(encoder, video):
    return encoder.describe(video, frame_count=2, max_pixels=65_536, max_tokens=12)[0]


def test_bf16_file_matches_hub_model_without_downloading_weights(hub, hub_directory, video, tmp_path):
    write_single_file(hub_directory, tmp_path / "text_encoders" / BF16_FILE)
    directory_encoder = Encoder(hub_directory, tmp_path / "viper" / "a.safetensors")
    expected, text = directory_encoder.encode(video)[0], describe_video(directory_encoder, video)
    assert BF16_FILE in mllm_files.list_names()
    for option in (BF16_FILE, MODEL_NAME):
        (encoder,) = LoadVIPEREncoder.execute(option, "a.safetensors").args
        physics = encoder.encode(video)[0]
        assert torch.equal(physics.tokens, expected.tokens)
        assert physics.mllm == MODEL_NAME
        assert describe_video(encoder, video) == text
        fetched = {path.rpartition("/")[2] for path in hub.asked if "/resolve/" in path}
        assert fetched == ({"config.json", "tokenizer.json"} if option == BF16_FILE else set())
        hub.asked.clear()


@pytest.mark.parametrize("prefix", ["model.language_model.", "model."])
def test_fp8_file_describes_but_does_not_encode(hub, hub_directory, video, tmp_path, prefix):
    shutil.copytree(hub_directory, tmp_path / "LLM" / MODEL_NAME, ignore=shutil.ignore_patterns("model*"))
    file = SingleFileCheckpoint.from_path(
        write_single_file(hub_directory, tmp_path / "text_encoders" / FP8_FILE, prefix)
    )
    (encoder,) = LoadVIPEREncoder.execute(FP8_FILE, "a.safetensors").args
    assert describe_video(encoder, video) == describe_video(
        Encoder(hub_directory, None, weight_dtype="fp8_e4m3fn"), video
    )
    assert encoder.managed.model.layers.text[0].mlp.up_proj.state_dict()["weight"].dtype == torch.float8_e4m3fn
    with pytest.raises(ViperError, match=f"choose {MODEL_NAME} for mllm"):
        encoder.encode(video)
    assert hub.asked == []

    library_mllm, node_mllm = load_mllm(hub_directory, weights=file), encoder.managed.model
    library_mllm.dtype = node_mllm.dtype
    for weight in library_mllm.layers.parameters():
        weight.data = weight.to(node_mllm.dtype) if weight.dtype == torch.bfloat16 else weight.data
    segment, queries = library_mllm.build_video_prompt("", make_noise_clip(2, 64, 64)), torch.ones(2, 64)
    assert (
        compute_relative_error(
            library_mllm.compute_query_states(segment, queries), node_mllm.compute_query_states(segment, queries)
        )
        < 1e-5
    )


def test_wrong_or_truncated_file_is_named(hub, hub_directory, video, tmp_path):
    path = write_single_file(hub_directory, tmp_path / "text_encoders" / BF16_FILE)
    before = LoadVIPEREncoder.fingerprint_inputs(MODEL_NAME, "none")
    save_file({name: value for name, value in load_file(path).items() if "visual" not in name}, path)
    assert LoadVIPEREncoder.fingerprint_inputs(MODEL_NAME, "none") != before
    with pytest.raises(ViperError, match=f"{BF16_FILE} is not {MODEL_NAME}"):
        describe_video(LoadVIPEREncoder.execute(BF16_FILE, "none").args[0], video)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ViperError, match=f"{BF16_FILE} is truncated"):
        LoadVIPEREncoder.execute(BF16_FILE, "none")
