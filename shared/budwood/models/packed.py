"""The padding-free forward pass, on a stock masked LM's own modules."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import gelu
from transformers import AutoModelForMaskedLM, PreTrainedModel

from budwood.data.packing import Batch
from budwood.models.attention import FLASH, PLAIN
from budwood.models.dropout import CpuDropout
from budwood.models.feed_forward import lean_feed_forward
from budwood.models.loading import first_position, load_pretrained, position_limit

T = TypeVar("T")

WEIGHTS_FILE = "model.safetensors"
# A BERT's pooler and the head on it are not part of the stock masked LM. They are saved beside its weights under
# these names, where classification models find the pooler.
HEAD_NAMES = {"pooler": "bert.pooler.dense", "order_head": "cls.sso.sso_relationship"}
ORDER_CLASSES = 3


class OutputLayer(nn.Module):
    """Lends the vocabulary's weight and bias to a function. Under ZeRO-3 they are whole only inside a `forward`."""

    def __init__(self, decoder: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = decoder.weight, decoder.bias

    def forward(self, function: Callable[[Tensor, Tensor], T]) -> T:
        return function(self.weight, self.bias)


class PackedModel(nn.Module):
    """A BERT, RoBERTa, XLM-R or CamemBERT masked LM that reads packed rows. It takes `stock` over, with no copy."""

    def __init__(self, stock: PreTrainedModel, pooler: bool = False, order_head: bool = False) -> None:
        super().__init__()
        self.stock, self.config = stock, stock.config
        self.output = OutputLayer(stock.get_output_embeddings())
        width = self.config.hidden_size
        self.pooler = self._new_head(width) if pooler or order_head else None
        self.order_head = self._new_head(ORDER_CLASSES) if order_head else None
        if self.pooler is not None:
            # With no head on it, the pooler is only carried along to the export.
            self.pooler.requires_grad_(order_head)
        self.compiled, self._finish = False, _after_attention
        self.use_flash_attention(False)

    def _new_head(self, outputs: int) -> nn.Linear:
        head = nn.Linear(self.config.hidden_size, outputs)
        nn.init.normal_(head.weight, std=self.config.initializer_range)
        nn.init.zeros_(head.bias)
        return head

    def use_flash_attention(self, flash: bool) -> None:
        self.config._attn_implementation = FLASH if flash else PLAIN

    def use_cpu_layers(self) -> None:
        for name, module in self.stock.named_modules():
            if isinstance(module, nn.Dropout):
                self.stock.set_submodule(name, CpuDropout(module.p).train(module.training))
        for layer in self.stock.base_model.encoder.layer:
            layer.feed_forward_chunk = partial(lean_feed_forward, layer)

    def compile_layers(self, **options: Any) -> None:
        """Compile layer by layer, for any number of tokens: all layers then share one graph, made once."""
        # Training, validation, a phase without dropout and a teacher each need a graph of their own.
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
        self.compiled = True
        for layer in self.stock.base_model.encoder.layer[:-1]:
            layer.forward = _for_any_row(torch.compile(layer.forward, **options))
        self._finish = _for_any_row(torch.compile(_after_attention, **options))

    def forward(self, objective: Callable[["PackedModel", Batch], T], batch: Batch) -> T:
        """Run `objective` here, where autocast, DDP and ZeRO can see all of it."""
        return objective(self, batch)

    def encode(self, batch: Batch) -> "Encoded":
        base = self.stock.base_model
        hidden = base.embeddings(
            input_ids=batch.input_ids[None],
            token_type_ids=batch.token_type_ids[None],
            position_ids=batch.position_ids[None] + first_position(self.config),
        )
        row = {
            "cu_seq_lens_q": batch.boundaries,
            "max_length_q": position_limit(self.config),
            "sequence_lengths": torch.tensor(batch.lengths),
        }
        *layers, last = base.encoder.layer
        for layer in layers:
            hidden = layer(hidden, **row)
        context = last.attention.self(hidden, **row)[0]
        device = hidden.device.type
        autocast = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))

        def states_at(rows: Tensor | slice) -> Tensor:
            # As if it ran here: a measure that asks first, under `no_grad`, must not cut the loss's gradient.
            with torch.set_grad_enabled(context.requires_grad), torch.autocast(*autocast):
                return self._finish(context[:, rows], layer=last, residual=hidden[:, rows])[0]

        return Encoded(self, batch, states_at)

    def set_dropout(self, probability: float) -> None:
        """The config keeps its own values, for fine-tuning."""
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = probability

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        """Each parameter once, by its name in a saved model."""
        parameters = dict(self.stock.named_parameters())
        for attribute, prefix in HEAD_NAMES.items():
            if (head := getattr(self, attribute)) is not None:
                parameters.update(head.named_parameters(prefix))
        return parameters

    def save(self, folder: Path, weights: Mapping[str, Tensor] | None = None) -> None:
        """Write a stock float32 model. `weights` stands in for parameters that are sharded or in half precision."""
        weights = weights or self.stored_parameters()
        config = copy.deepcopy(self.config)
        config._attn_implementation, config.architectures = None, [type(self.stock).__name__]
        config.dtype = torch.float32
        config.save_pretrained(folder)
        tensors = {name: weight.detach().to("cpu", torch.float32).contiguous() for name, weight in weights.items()}
        save_file(tensors, folder / WEIGHTS_FILE, metadata={"format": "pt"})

    def load_weights(self, folder: Path) -> None:
        saved = load_file(folder / WEIGHTS_FILE)
        with torch.no_grad():
            for name, parameter in self.stored_parameters().items():
                parameter.copy_(saved[name])

    @classmethod
    def load(cls, folder: Path) -> "PackedModel":
        """What `save` wrote."""
        stock = load_pretrained(AutoModelForMaskedLM, str(folder))[0]
        with safe_open(folder / WEIGHTS_FILE, "pt") as saved:
            names = set(saved.keys())
        model = cls(stock, **{attribute: f"{prefix}.weight" in names for attribute, prefix in HEAD_NAMES.items()})
        model.load_weights(folder)
        return model


@dataclass(frozen=True)
class Encoded:
    """A batch as a model has read it. The heads and most of the last layer run only at the positions asked for."""

    model: PackedModel
    batch: Batch
    _states_at: Callable[[Tensor | slice], Tensor]

    @cached_property
    def hidden(self) -> Tensor:
        """[T, hidden], the last layer's. Terms that come after one that reads this share its work."""
        return self._states_at(slice(None))

    @cached_property
    def _masked_and_first(self) -> Tensor:
        rows = torch.cat([self.batch.masked_positions, self.batch.boundaries[:-1].long()])
        with torch.enable_grad():
            return self.hidden[rows] if "hidden" in vars(self) else self._states_at(rows)

    def features(self, masked_only: bool = True) -> Tensor:
        """The MLM head up to its output layer: [M, hidden], or [T, hidden]."""
        hidden = self._masked_and_first[: len(self.batch.masked_positions)] if masked_only else self.hidden
        if self.model.config.model_type == "bert":
            return self.model.stock.cls.predictions.transform(hidden)
        head = self.model.stock.lm_head
        return head.layer_norm(gelu(head.dense(hidden)))

    @cached_property
    def order_logits(self) -> Tensor:
        """[S, 3], from each sequence's first token."""
        pooler, head = self.model.pooler, self.model.order_head
        if pooler is None or head is None:
            raise ValueError("this model was built without the sentence-order head")
        first = self._masked_and_first
        with torch.set_grad_enabled(first.requires_grad):
            return head(torch.tanh(pooler(first[len(self.batch.masked_positions) :]))).float()


def _after_attention(context: Tensor, *, layer: Any, residual: Tensor) -> Tensor:
    """The part of a layer in which positions no longer meet."""
    return layer.feed_forward_chunk(layer.attention.output(context, residual))


def _for_any_row(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(hidden: Tensor, **options: Any) -> Tensor:
        for tensor in (hidden, *options.values()):
            if isinstance(tensor, Tensor):  # [1, T, hidden], or one number a sequence
                torch._dynamo.maybe_mark_dynamic(tensor, int(tensor.dim() == 3))
        return forward(hidden, **options)

    return run
