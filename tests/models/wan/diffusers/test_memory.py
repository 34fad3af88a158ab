"""Reading and offloading a full-size DiT, tested without allocating its weights."""

import json
import math
import struct

import pytest
import torch
from accelerate import init_empty_weights
from diffusers import WanTransformer3DModel

from comfyui_viper.models.fp8 import FP8
from comfyui_viper.models.wan.config import A14B
from comfyui_viper.models.wan.diffusers.dit import DitFile
from comfyui_viper.models.wan.diffusers.offloading import SlabAllocator

resource = pytest.importorskip("resource")


psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="module")
def parameter_shapes():
    with init_empty_weights():
        model = WanTransformer3DModel(in_channels=36)
    return {name: weight.shape for name, weight in model.named_parameters()}


def test_dit_larger_than_memory_is_validated_and_read(tmp_path, parameter_shapes):
    header, size = {}, 0
    for name, shape in parameter_shapes.items():
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [size, size := size + 2 * math.prod(shape)]}
    encoded, path = json.dumps(header).encode(), tmp_path / "sparse.safetensors"
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        file.seek(size - 2, 1)
        file.write(struct.pack("<e", 1.5))
    # RLIMIT_DATA also counts private mappings, so mapping the file would exceed these 4 GB.
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (4 << 30), limits[1]))
    try:
        dit = DitFile(path, "high_noise", A14B)
        weight, last_tensor = (
            dit.reader.read_tensor(name) for name in ("blocks.39.ffn.net.2.weight", list(parameter_shapes)[-1])
        )
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        path.unlink()
    assert size > 28e9
    assert (dit.dim, dit.num_layers) == (5120, 40)
    assert weight.shape == (5120, 13824)
    assert last_tensor[-1] == 1.5


@pytest.mark.parametrize("blocks", [3, 20, 40])
@pytest.mark.parametrize("dtype", [FP8, torch.bfloat16])
def test_pinned_slabs_have_bounded_overhead(parameter_shapes, monkeypatch, dtype, blocks):
    def allocate_meta_tensor(size, dtype, pin_memory):
        pinned.append(1 << (size - 1).bit_length() if pin_memory else 0)  # as PyTorch's allocator rounds
        return allocate(size, dtype=dtype, device="meta")

    weights = [
        shape for name, shape in parameter_shapes.items() if name.startswith("blocks.0.") and len(shape) == 2
    ] * blocks
    allocate, pinned = torch.empty, []
    total = sum(shape.numel() for shape in weights) * dtype.itemsize
    monkeypatch.setattr(torch, "empty", allocate_meta_tensor)
    allocator = SlabAllocator(total, torch.device("cuda"))
    assert all(allocator.allocate_tensor(shape, dtype).shape == shape for shape in weights)
    assert total <= sum(pinned) < total + 0.03 * total + (1 << 28)


def test_weights_in_one_slab_do_not_overlap():
    allocator = SlabAllocator(4 * 9 * 35, torch.device("cpu"))
    weights = [allocator.allocate_tensor(torch.Size([5, 7]), torch.float32).fill_(index) for index in range(9)]
    assert [weight.unique().item() for weight in weights] == list(range(9))
