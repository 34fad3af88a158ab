"""The UniPC solver (Zhao et al., 2023) of order 3 with B(h) = h. Its results match ComfyUI's uni_pc."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

ORDER = 3
MIN_SIGMA = 0.001
"""The solver steps in log sigma, so it cannot reach 0."""

Prediction = tuple[float, Tensor]
"""A sigma, and the clean latents that were predicted at it."""


def solve_ode(denoise: Callable[[Tensor, float], Tensor], latents: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Integrates `latents` from the first of `sigmas` to the last, with one call to `denoise` for each step."""
    steps = len(sigmas) - 1
    history = [(sigmas[0], denoise(latents, sigmas[0]))]
    for step, sigma in enumerate(sigmas[1:-1]):
        history = history[: min(ORDER, steps - 1, steps - step)]
        latest = sigma, denoise(_advance_latents(latents, sigma, history), sigma)
        latents = _advance_latents(latents, sigma, [*history, latest])
        history.insert(0, latest)
    return _advance_latents(latents, sigmas[-1], history[:1])


def _advance_latents(latents: Tensor, sigma: float, predictions: Sequence[Prediction]) -> Tensor:
    """Steps from the first prediction's sigma to `sigma`. The other `predictions` give the higher-order terms."""
    (start_sigma, clean), *others = predictions
    h = math.log(start_sigma / sigma)
    latents = clean + sigma / start_sigma * (latents - clean)
    step_ratios = [math.log(start_sigma / level) / h for level, _ in others]
    for weight, step_ratio, (_, other) in zip(_compute_coefficients(step_ratios, h), step_ratios, others, strict=True):
        latents = latents + h * weight / step_ratio * (other - clean)
    return latents


def _compute_coefficients(step_ratios: Sequence[float], h: float) -> list[float]:
    """Returns quadrature weights that are exact for a polynomial at `step_ratios`. UniPC uses 0.5 for one node."""
    if len(step_ratios) < 2:
        return [0.5] * len(step_ratios)
    moments, integral = [], -math.expm1(-h)
    for power in range(1, len(step_ratios) + 1):
        integral = 1 - power * integral / h  # of h exp(h (u - 1)) u^power over 0..1, by parts
        moments.append(integral / h)
    return [float(weight) for weight in np.linalg.solve(np.vander(step_ratios, increasing=True).T, moments)]
