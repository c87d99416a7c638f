"""Dropout for CPUs, where PyTorch's draws its masks one number at a time and takes a fifth of a training step."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16  # so the rate is exact to 1e-5


def kept_at_random(count: int, probability: float) -> np.ndarray:
    """False with `probability`. It follows torch's seed."""
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    return generator.random_raw(-(-count // 4)).view(np.uint16)[:count] >= round(probability * LEVELS)


def as_factors(kept: np.ndarray, like: Tensor) -> Tensor:
    return _as_bytes(kept, like).to(like.dtype)


def _as_bytes(kept: np.ndarray, like: Tensor) -> Tensor:
    """Torch converts bytes several times as fast as booleans."""
    return torch.from_numpy(kept.view(np.uint8)).view(like.shape)


def cpu_dropout(values: Tensor, probability: float) -> Tensor:
    return (values * _as_bytes(kept_at_random(values.numel(), probability), values)).mul_(1 / (1 - probability))


class CpuDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return cpu_dropout(input, self.p) if self.training and self.p else input
