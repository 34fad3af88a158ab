"""A DiT's weights in the layouts of fp8_scaled and GGUF files, and ComfyUI-GGUF if it is installed."""

import os
from pathlib import Path

import pytest
import torch

from support.pack import COMFYUI, import_from_path


def is_block_matrix(name, weight):
    return name.startswith("blocks.") and weight.ndim == 2


def quantize_fp8_scaled(weights):
    """Returns `weights` in the layout of Comfy-Org's Wan2.2 files."""
    quantized = {"scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)}
    for name, weight in weights.items():
        quantized[name] = weight.half()
        if is_block_matrix(name, weight):
            quantized[name.replace(".weight", ".scale_weight")] = scale = weight.float().abs().max() / 448
            quantized[name] = (weight.float() / scale).to(torch.float8_e4m3fn)
    return quantized


def import_gguf_pack():
    directory = Path(os.environ.get("VIPER_GGUF", COMFYUI / "custom_nodes" / "ComfyUI-GGUF"))
    if not (directory / "__init__.py").is_file():
        pytest.skip("needs ComfyUI-GGUF: set VIPER_GGUF to its directory")
    pytest.importorskip("gguf")
    return import_from_path("comfyui_gguf", directory / "__init__.py")


def write_gguf(path, weights, quantization_type):
    """Stores the blocks' matrices as `quantization_type`, other matrices in fp16 and the remaining tensors in fp32."""
    import gguf

    writer, quantization_type = gguf.GGUFWriter(path, "wan"), gguf.GGMLQuantizationType[quantization_type]
    for name, weight in weights.items():
        if is_block_matrix(name, weight):
            writer.add_tensor(
                name, gguf.quantize(weight.float().numpy(), quantization_type), raw_dtype=quantization_type
            )
        else:
            writer.add_tensor(name, (weight.half() if weight.ndim == 2 else weight.float()).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
