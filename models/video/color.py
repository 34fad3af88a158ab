"""Converts HDR and wide-gamut frames to sRGB."""

from functools import lru_cache

import numpy as np
import torch

# Transfer functions and primaries are identified by their ITU-T H.273 code points.
PQ, HLG = 16, 18
BT2020, DISPLAY_P3 = 9, 12
TO_BT709 = {
    BT2020: ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188)),
    DISPLAY_P3: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0982)),
}
BT2020_LUMA = (0.2627, 0.6780, 0.0593)
WHITE_NITS = 203.0
PEAK_NITS = 1000.0
MAX_LEVEL = 65535
M1, M2, C1, C2, C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128


def needs_srgb_conversion(transfer: int, primaries: int) -> bool:
    return transfer in (PQ, HLG) or primaries in TO_BT709


def convert_to_srgb(frame: np.ndarray, transfer: int, primaries: int, peak_nits: float = PEAK_NITS) -> np.ndarray:
    """Converts `frame` from encoded uint16 RGB to uint8 sRGB. `peak_nits` is the peak luminance of PQ content."""
    light = _apply_lut(
        _build_linearization_lut(transfer), torch.from_numpy(frame.astype(np.int32)).permute(2, 0, 1).flatten(1)
    )
    if transfer == HLG:  # BT.2100's rendering for a 1,000-nit display
        light *= (torch.tensor([BT2020_LUMA]) @ light).pow_(0.2).mul_(PEAK_NITS / WHITE_NITS)
        peak_nits = PEAK_NITS
    if primaries in TO_BT709:
        light = (torch.tensor(TO_BT709[primaries]) @ light).clamp_(min=0)
    if transfer in (PQ, HLG):  # one gain for all three channels keeps the hue
        max_channel = light.amax(0).mul_(WHITE_NITS / peak_nits)
        excess = max_channel.clamp(min=1)
        light *= _apply_lut(_build_tone_mapping_lut(peak_nits), _quantize_to_levels(max_channel)).div_(excess)
    return _apply_lut(_build_srgb_lut(), _quantize_to_levels(light)).T.reshape(frame.shape).numpy()


def _apply_lut(table: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    return table.index_select(0, levels.flatten()).view(levels.shape)


def _quantize_to_levels(values: torch.Tensor) -> torch.Tensor:
    return values.clamp_(0, 1).mul_(MAX_LEVEL).add_(0.5).int()


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / M2)
    return 10_000 * (np.maximum(power - C1, 0) / (C2 - C3 * power)) ** (1 / M1)


def _encode_pq(nits: np.ndarray) -> np.ndarray:
    power = (nits / 10_000) ** M1
    return ((C1 + C2 * power) / (1 + C3 * power)) ** M2


@lru_cache(maxsize=4)
def _build_linearization_lut(transfer: int) -> torch.Tensor:
    """Returns linear light for each 16-bit level. 1 is diffuse white, or for HLG the peak scene light."""
    signal = np.linspace(0, 1, MAX_LEVEL + 1)
    if transfer == PQ:
        light = _decode_pq(signal) / WHITE_NITS
    elif transfer == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return torch.from_numpy(light).float()


@lru_cache(maxsize=4)
def _build_tone_mapping_lut(peak_nits: float) -> torch.Tensor:
    """Returns the gain at each level of the BT.2390 curve, which compresses 0..`peak_nits` to the SDR range."""
    nits = np.linspace(0, peak_nits, MAX_LEVEL + 1).clip(min=1e-3)
    peak_signal, white_signal = _encode_pq(np.array([peak_nits, WHITE_NITS]))
    signal, limit = _encode_pq(nits) / peak_signal, white_signal / peak_signal
    knee = min(1.5 * limit - 0.5, 0.9999)
    t = (signal - knee) / (1 - knee)
    compressed = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee) + (3 * t**2 - 2 * t**3) * limit
    return torch.from_numpy(_decode_pq(np.where(signal < knee, signal, compressed) * peak_signal) / nits).float()


@lru_cache(maxsize=1)
def _build_srgb_lut() -> torch.Tensor:
    light = np.linspace(0, 1, MAX_LEVEL + 1)
    signal = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
    return torch.from_numpy((signal * 255).round().astype(np.uint8))
