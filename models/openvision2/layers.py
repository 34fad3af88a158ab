"""The attention and MLP of a transformer block, shared by the tower and the decoder."""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional as F

from .onednn import Linear, linear


def project_qkv(layer: nn.MultiheadAttention, x: Tensor) -> Tensor:
    """Maps `x`, [batch, positions, dim], to [3 (queries, keys, values), batch, heads, positions, head_dim]."""
    qkv = linear(x, layer.in_proj_weight, layer.in_proj_bias)
    return qkv.unflatten(2, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)


def compute_attention(layer: nn.MultiheadAttention, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Returns unmasked attention after the output projection, as [batch, positions, dim]."""
    attention_output = F.scaled_dot_product_attention(queries, keys, values)
    return linear(attention_output.transpose(1, 2).flatten(2), layer.out_proj.weight, layer.out_proj.bias)


def build_mlp(dim: int, hidden_dim: int, approximate: str) -> nn.Module:
    return nn.Sequential(
        OrderedDict(c_fc=Linear(dim, hidden_dim), gelu=nn.GELU(approximate), c_proj=Linear(hidden_dim, dim))
    )
