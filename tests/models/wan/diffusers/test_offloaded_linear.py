"""Linear layers whose weights are stored as fp8."""

import torch
import torch.nn.functional as F

from comfyui_viper.models.wan.diffusers.offloading import OffloadedLinear
from support.compare import compute_relative_error
from support.mllms import make_seeded_noise

CPU = torch.device("cpu")


def test_fp8_linear_is_accurate_and_saves_no_weight_for_backward():
    weight, bias = 0.002 * make_seeded_noise("w", 96, 64), make_seeded_noise("b", 96) * 0.01
    x = make_seeded_noise("x", 5, 64).requires_grad_()
    layer, saved = OffloadedLinear(weight, bias, CPU, torch.float32, True, None), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        output = layer(x)
    expected = F.linear(x, weight, bias)
    assert layer.weight.itemsize == 1
    assert not saved
    assert compute_relative_error(output, expected.detach()) < 0.03
    assert compute_relative_error(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (output, expected))) < 0.03
