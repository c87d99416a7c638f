"""Dropout for CPUs, where PyTorch's draws its masks one number at a time and takes a fifth of a training step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16  # so the rate is exact to 1e-5
INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their bytes


def dropped(values: Tensor, probability: float) -> np.ndarray:
    """Which of `values` to drop. It follows torch's seed."""
    count = values.numel()
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(-(-count // 4)).view(np.uint16)[:count]
    return (draws < round(probability * LEVELS)).reshape(values.shape)


def cpu_dropout(values: Tensor, probability: float) -> Tensor:
    kept = torch.from_numpy(~dropped(values, probability)).view(torch.uint8)
    return (values * kept).mul_(1 / (1 - probability))


class CpuDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return cpu_dropout(input, self.p) if self.training and self.p else input


class DroppedAttention(torch.autograd.Function):
    """`softmax(scores) @ value` with some weights dropped, and the rest not scaled up.

    Autograd would keep three matrices. This keeps one: weights are positive, so their sign bit can hold the mask.
    """

    @staticmethod
    def forward(context: Any, scores: Tensor, value: Tensor, probability: float) -> Tensor:
        signed = scores.softmax(dim=-1)
        bits = _bits(signed)
        sign = bits.numpy().dtype.type(torch.iinfo(bits.dtype).min)
        bits |= torch.from_numpy(dropped(signed, probability) * sign)
        context.save_for_backward(signed, value)
        return _kept(signed) @ value

    @staticmethod
    def backward(context: Any, by_output: Tensor) -> tuple[Tensor, Tensor, None]:
        signed, value = context.saved_tensors
        kept, bits = _kept(signed), _bits(signed)
        by_value = kept.mT @ by_output
        shares = (by_output @ value.mT).mul_(kept)
        weights = torch.bitwise_and(bits, torch.iinfo(bits.dtype).max, out=_bits(kept)).view(signed.dtype)
        return shares.addcmul_(weights, shares.sum(dim=-1, keepdim=True), value=-1), by_value, None


def _bits(values: Tensor) -> Tensor:
    """Integer operations are several times as fast as bf16 ones, which go through float32."""
    return values.view(INTEGERS[values.element_size()])


def _kept(signed: Tensor) -> Tensor:
    return _bits(signed).clamp_min(0).view(signed.dtype)
