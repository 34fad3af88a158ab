"""The adapter and physics formats."""

import json
import struct
from dataclasses import asdict

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import save_file

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.files import atomic_path
from comfyui_viper.models.physics.adapter import Adapter, AdapterSettings
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.models.wan.compatibility import ModelCompatibility, RequiredLora
from support.mllms import make_random_adapter, make_seeded_noise
from support.pack import DATA_DIRECTORY

seeded_examples = settings(derandomize=True, database=None, deadline=None, max_examples=60)
sizes = st.integers(1, 12)
ADAPTER = make_random_adapter("tiny", feature_dim=4, token_dim=6, num_queries=2, hidden_dim=5)
PHYSICS = PhysicsTokens(make_seeded_noise("tokens", 1, 2, 6), "a.safetensors", "tiny")
CONTENTS = {
    Adapter: (ADAPTER.state_dict(), {"format": 1, **asdict(ADAPTER.settings)}),
    PhysicsTokens: ({"tokens": PHYSICS.tokens}, {"format": 1, "adapter": "a.safetensors", "mllm": "tiny"}),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("模型 é") / "file.safetensors"


def write_test_file(path, file_class, tensors=None, **metadata):
    """Writes a valid file with overrides, without the product's writer. A value of None omits its key."""
    tensors, metadata = (
        {k: v for k, v in (defaults | overrides).items() if v is not None}
        for defaults, overrides in zip(CONTENTS[file_class], (tensors or {}, metadata), strict=True)
    )
    save_file(tensors, path, {"viper": json.dumps(metadata)})
    return path


@seeded_examples
@given(
    sizes,
    sizes,
    sizes,
    sizes,
    st.builds(AdapterSettings, st.text(), st.text(), st.text(), st.integers(2, 256), st.integers(4096, 2**21)),
)
def test_adapter_round_trip(path, queries, features, width, hidden, adapter_settings):
    adapter = make_random_adapter(
        feature_dim=features, token_dim=width, num_queries=queries, hidden_dim=hidden, **asdict(adapter_settings)
    )
    adapter.feature_mean, adapter.feature_std = (
        make_seeded_noise("m", queries, features),
        make_seeded_noise("s", queries, features).exp(),
    )
    adapter.save(path)
    loaded = Adapter.load(path)
    assert loaded.settings == adapter_settings
    torch.testing.assert_close(loaded.state_dict(), adapter.state_dict(), rtol=0, atol=0)


@seeded_examples
@given(sizes, sizes, st.text(), st.text())
def test_physics_tokens_round_trip(path, queries, width, adapter, mllm):
    tokens = make_seeded_noise(adapter, 1, queries, width)
    path.write_bytes(PhysicsTokens(tokens, adapter, mllm).to_bytes())
    loaded = PhysicsTokens.load(path)
    assert torch.equal(loaded.tokens, tokens)
    assert (loaded.adapter, loaded.mllm) == (adapter, mllm)


@pytest.mark.parametrize("file_class", [Adapter, PhysicsTokens])
@seeded_examples
@given(fraction=st.floats(0, 1, exclude_max=True))
def test_file_truncated_at_any_offset_is_rejected(path, file_class, fraction):
    content = write_test_file(path, file_class).read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(ViperError, match=r"file\.safetensors is truncated"):
        file_class.load(path)


@pytest.mark.parametrize("file_class", [Adapter, PhysicsTokens])
@seeded_examples
@given(
    data=st.data(), value=st.none() | st.booleans() | st.floats() | st.lists(st.integers()) | st.integers(max_value=0)
)
def test_metadata_of_the_wrong_type_is_rejected(path, file_class, data, value):
    key = data.draw(st.sampled_from(sorted(CONTENTS[file_class][1])))
    with pytest.raises(ViperError, match=r"file\.safetensors"):
        file_class.load(write_test_file(path, file_class, **{key: value}))


@pytest.mark.parametrize("file_class", [Adapter, PhysicsTokens])
def test_unknown_keys_and_half_precision_are_accepted(path, file_class):
    tensors = {name: tensor.bfloat16() for name, tensor in CONTENTS[file_class][0].items()}
    loaded = file_class.load(write_test_file(path, file_class, tensors | {"later": torch.ones(1)}, later="key"))
    name = "tokens" if file_class is PhysicsTokens else "query_tokens"
    assert torch.equal(getattr(loaded, name), tensors[name].float())


@pytest.mark.parametrize(
    ("file_class", "tensors", "metadata", "message"),
    [
        (PhysicsTokens, {}, {"format": 2}, "format 2.*Update"),
        (PhysicsTokens, {"tokens": torch.ones(1, 1025, 1)}, {}, "token count is 1025.*1,024"),
        (PhysicsTokens, {"tokens": torch.ones(1, 1, 16385)}, {}, "token width is 16385.*16,384"),
        (PhysicsTokens, {"tokens": torch.ones(2, 1, 4)}, {}, "batch size is 2"),
        (PhysicsTokens, {"tokens": torch.ones(2, 4)}, {}, "not 3 dimensions"),
        (PhysicsTokens, {"tokens": torch.zeros(1, 2, 4)}, {}, "all zero"),
        (PhysicsTokens, {"tokens": torch.tensor([[[1.0, torch.nan, 2.0]]])}, {}, "NaN"),
        (PhysicsTokens, {"tokens": torch.ones(1, 2, 4, dtype=torch.int32)}, {}, "floats"),
        (PhysicsTokens, {str(index): torch.ones(1) for index in range(64)}, {}, "more than 64 tensors"),
        (Adapter, {}, {"frames": 10**9}, "frame count is 1000000000.*256"),
        (Adapter, {}, {"max_pixels": 10**9}, "max_pixels"),
        (Adapter, {}, {"question": "x" * 16_001}, "16,000 characters"),
        (Adapter, {}, {"question": "x" * 2**20}, "over 1 MiB"),
        (Adapter, {"query_tokens": torch.ones(1025, 4)}, {}, "query count"),
        (Adapter, {"feature_mean": None}, {}, "no tensor 'feature_mean'"),
        (Adapter, {"feature_mean": torch.ones(3, 4)}, {}, r"\[3, 4\], not \[2, 4\]"),
        (Adapter, {"feature_std": torch.zeros(2, 4)}, {}, "not positive"),
        (Adapter, {"connector.net.5.weight": torch.zeros(6, 5)}, {}, "untrained"),
    ],
)
def test_invalid_file_error_names_the_cause(path, file_class, tensors, metadata, message):
    with pytest.raises(ViperError, match=message):
        file_class.load(write_test_file(path, file_class, tensors, **metadata))


def test_oversized_tensor_is_rejected_from_the_header(path):
    size = 4 * 1024 * 2**20
    tokens = {"dtype": "F32", "shape": [1, 1024, 2**20], "data_offsets": [0, size]}
    header = json.dumps({"tokens": tokens, "__metadata__": {"viper": '{"format": 1}'}}).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + size)
    with pytest.raises(ViperError, match="token width"):
        PhysicsTokens.load(path)
    path.unlink()


def test_wrong_file_type_is_rejected(path):
    with pytest.raises(ViperError, match="physics file: it has no tensor 'tokens'"):
        PhysicsTokens.load(write_test_file(path, Adapter))
    save_file({"lora_up.weight": torch.ones(1)}, path)
    with pytest.raises(ViperError, match="adapter file: it has no readable 'viper' metadata"):
        Adapter.load(path)


def test_saved_keys_match_the_documented_format(path):
    ADAPTER.save(path)
    with safe_open(path, "pt") as file:
        layers = {f"connector.net.{index}.{part}" for index in (0, 2, 4, 5) for part in ("weight", "bias")}
        assert set(file.keys()) == {"query_tokens", "feature_mean", "feature_std", *layers}
        assert set(json.loads(file.metadata()["viper"])) == {
            "format",
            "mllm",
            "system_prompt",
            "question",
            "frames",
            "max_pixels",
            "made_for",
        }


def test_format_1_files_load():
    adapter, physics = (
        Adapter.load(DATA_DIRECTORY / "adapter_format_1.safetensors"),
        PhysicsTokens.load(DATA_DIRECTORY / "physics_format_1.safetensors"),
    )
    assert adapter.settings == AdapterSettings("tiny", "Watch.", "How?", 8, 16384)
    torch.testing.assert_close(adapter(make_seeded_noise("features", 1, 2, 4)), physics.tokens)
    assert adapter.made_for == physics.made_for == ModelCompatibility("", (0.0, 1.0), ())


def test_verdict_key_is_optional_in_format_1(path):
    assert PhysicsTokens.load(DATA_DIRECTORY / "physics_format_1.safetensors").verdict == ""
    for verdict in ("passed", "failed"):
        PhysicsTokens(PHYSICS.tokens, "", "", verdict=verdict).save(path)
        assert (
            PhysicsTokens.load(path).verdict
            == PhysicsTokens.load(write_test_file(path, PhysicsTokens, verdict=verdict)).verdict
            == verdict
        )
    with pytest.raises(ViperError, match="its 'verdict' is not a string"):
        PhysicsTokens.load(write_test_file(path, PhysicsTokens, verdict=False))


def test_model_compatibility_round_trip(path):
    made_for, adapter = (
        ModelCompatibility("i2v-a14b", (0.9, 1.0), (RequiredLora("a.safetensors", "0f"),)),
        make_random_adapter("tiny"),
    )
    adapter.made_for = made_for
    adapter.save(path)
    assert Adapter.load(path).made_for == made_for
    path.write_bytes(PhysicsTokens(PHYSICS.tokens, "", "", made_for).to_bytes())
    assert PhysicsTokens.load(path).made_for == made_for


@pytest.mark.parametrize(
    "record",
    ["a", [], {"model_type": 3}, {"noise_range": [1, 0.9]}, {"noise_range": ["0", "1"]}, {"loras": [{"name": "a"}]}],
)
def test_invalid_compatibility_record_is_rejected(path, record):
    with pytest.raises(ViperError, match="its 'made_for' is not"):
        PhysicsTokens.load(write_test_file(path, PhysicsTokens, made_for=record))


def test_failed_atomic_write_preserves_the_existing_file(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic_path(tmp_path / "kept") as temporary_path:
        temporary_path.write_text("half")
        raise OSError("disk full")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"kept": "old"}
