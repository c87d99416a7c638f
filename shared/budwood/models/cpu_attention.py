"""Attention over a packed row on a CPU, which has no fused kernel with dropout."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from budwood.models.dropout import as_factors, kept_at_random

LENGTH_STEP = 32  # oneDNN builds a kernel for each new shape, so lengths are rounded up to a few


class CpuAttention(torch.autograd.Function):
    """Within each sequence of [T, heads, size]. Backward makes the weights again, so only a bit of each is kept."""

    @staticmethod
    def forward(
        context: Any, query: Tensor, key: Tensor, value: Tensor, lengths: list[int], scaling: float, dropout: float
    ) -> Tensor:
        output, masks = value.new_empty(value.shape), []
        for target, (q, k, v) in zip(output.split(lengths), _sequences(lengths, query, key, value), strict=True):
            weights = _weights(q, k, len(target), scaling)
            if dropout:
                kept = kept_at_random(weights.numel(), dropout)
                masks.append(np.packbits(kept))
                weights.mul_(as_factors(kept, weights))
            _fill(target, weights @ v)
        context.save_for_backward(query, key, value)
        context.facts = lengths, scaling, dropout, masks
        return output.div_(1 - dropout) if dropout else output

    @staticmethod
    def backward(context: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs, (lengths, scaling, dropout, masks) = context.saved_tensors, context.facts
        by_query, by_key, by_value = gradients = [tensor.new_empty(tensor.shape) for tensor in inputs]
        targets = zip(*(gradient.split(lengths) for gradient in gradients), strict=True)
        for index, (q, k, v, by_result) in enumerate(_sequences(lengths, *inputs, by_output / (1 - dropout))):
            used = weights = _weights(q, k, lengths[index], scaling)
            by_weights = by_result @ v.mT
            if dropout:
                factors = as_factors(np.unpackbits(masks[index]), weights)
                by_weights.mul_(factors)
                used = factors.mul_(weights)
            by_scores = torch.ops.aten._softmax_backward_data(by_weights, weights, -1, weights.dtype)
            for target, part in zip(next(targets), (by_scores @ k, by_scores.mT @ q, used.mT @ by_result), strict=True):
                _fill(target, part)
        return by_query.mul_(scaling), by_key.mul_(scaling), by_value, None, None, None


def _sequences(lengths: list[int], *rows: Tensor) -> Iterator[list[Tensor]]:
    """Each sequence's part of `rows`, as [heads, its length rounded up, size]."""
    for parts in zip(*(row.split(lengths) for row in rows), strict=True):
        yield [pad(part.transpose(0, 1), (0, 0, 0, -len(part) % LENGTH_STEP)).contiguous() for part in parts]


def _fill(target: Tensor, rounded_up: Tensor) -> None:
    target.copy_(rounded_up[:, : len(target)].transpose(0, 1))


def _weights(query: Tensor, key: Tensor, length: int, scaling: float) -> Tensor:
    absent = query.new_zeros(query.shape[1])
    absent[length:] = -torch.inf
    return torch.baddbmm(absent, query, key.mT, alpha=scaling).softmax(dim=-1)
