"""Attention within each sequence of a packed row, as a Transformers attention function."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from budwood.models.cpu_attention import CpuAttention

FLASH, PLAIN = "budwood_fused", "budwood_plain"


def flash_is_available(device: torch.device, half_precision: bool, config: PreTrainedConfig) -> bool:
    head_size = config.hidden_size // config.num_attention_heads
    return (
        device.type == "cuda"
        and half_precision
        and torch.version.hip is None
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device)[0] >= 8
        and head_size % 8 == 0
        and head_size <= 128
    )


def flash_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    dropout: float,
    scaling: float,
    cu_seq_lens_q: Tensor,
    max_length_q: int,
    **_: Any,
) -> tuple[Tensor, None]:
    """[1, heads, T, size] to [1, T, heads, size]. PyTorch's public `varlen_attn` wraps this kernel without dropout."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    output = torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        cu_seq_lens_q,
        cu_seq_lens_q,
        max_length_q,
        max_length_q,
        dropout,
        False,
        False,
        scale=scaling,
    )[0]
    return output[None], None


@torch.compiler.disable  # a loop over lengths would be compiled anew for every batch
def plain_attention(
    module: torch.nn.Module | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    dropout: float,
    scaling: float,
    sequence_lengths: Tensor,
    **_: Any,
) -> tuple[Tensor, None]:
    """The same on any device and in any precision, one sequence at a time."""
    lengths = sequence_lengths.tolist()
    # A CPU's fused kernel has no dropout, and in bf16 it is slower than plain matmuls.
    if query.is_cpu and (dropout or query.dtype == torch.bfloat16):
        rows = (states[0].transpose(0, 1) for states in (query, key, value))
        return CpuAttention.apply(*rows, lengths, scaling, dropout)[None], None
    pieces = (states.transpose(1, 2).split(lengths, dim=1) for states in (query, key, value))
    attend = partial(scaled_dot_product_attention, dropout_p=dropout, scale=scaling)
    outputs = [attend(*(part.transpose(1, 2) for part in parts)) for parts in zip(*pieces, strict=True)]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None


AttentionInterface.register(FLASH, flash_attention)
AttentionInterface.register(PLAIN, plain_attention)
