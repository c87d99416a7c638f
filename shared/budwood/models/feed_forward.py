"""A layer's feed-forward part that keeps one wide tensor for backward, not two."""

from typing import Any

import torch
from torch import Tensor


def lean_feed_forward(layer: Any, hidden: Tensor) -> Tensor:
    """The stock `feed_forward_chunk`. Backward has the activation's input anyway, and makes its output again."""
    activation = layer.intermediate.intermediate_act_fn
    inner = layer.intermediate.dense(hidden)
    activated = activation(inner)
    source, address = inner.detach(), activated.data_ptr()

    def pack(saved: Tensor) -> Tensor | torch.Size:
        return saved.shape if saved.data_ptr() == address else saved

    def unpack(packed: Tensor | torch.Size) -> Tensor:
        return packed if isinstance(packed, Tensor) else activation(source).view(packed)

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        return layer.output(activated, hidden)
