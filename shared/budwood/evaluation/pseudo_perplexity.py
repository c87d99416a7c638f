"""Scoring with the MLM head and no training: pseudo-perplexity (Salazar et al.) and cloze choices."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.utils.hooks import RemovableHandle
from tqdm import tqdm
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForMaskedLM

from budwood.errors import UserError
from budwood.evaluation.batching import passes
from budwood.evaluation.encoding import Encoder, Item
from budwood.evaluation.finetune import FineTuning, autocast
from budwood.models.loading import FAMILIES, load_config, load_pretrained

PASS_TOKENS = {"cpu": 4096, "cuda": 32768}
PASS_ROWS = 1024  # each has a float32 row of logits as long as the vocabulary

Query = tuple[list[int], int, int]  # a window, the position to mask in it, and the true token


def has_mlm_head(name: str) -> bool:
    return type(load_config(name)) in MODEL_FOR_MASKED_LM_MAPPING and not load_pretrained(AutoModelForMaskedLM, name)[1]


class MaskedScorer:
    def __init__(self, name: str, settings: FineTuning, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.encoder = Encoder(name, settings.max_length)
        self.mask = self.encoder.tokenizer.mask_token_id
        self.model, missing = load_pretrained(AutoModelForMaskedLM, name)
        if missing or self.mask is None:
            raise UserError(f"{name} has no trained MLM head. Use the pretrained model, not a fine-tuned copy.")
        self.model.to(device).eval()

    def token_losses(self, lines: Sequence[str]) -> list[list[float]]:
        """For each token of each line, the loss in nats when it alone is masked."""
        return self._losses([self._queries(tokens, range(len(tokens))) for tokens in self.encoder.tokens(lines)])

    def choose(self, pairs: Sequence[tuple[str, ...]]) -> list[str]:
        """The index of each pair's likelier text, judged on the tokens in which the two differ."""
        groups = []
        for tokens in zip(*(self.encoder.tokens(texts) for texts in zip(*pairs, strict=True)), strict=True):
            start = _shared_start(*tokens)
            tail = _shared_start(*(row[start:][::-1] for row in tokens))
            for row in tokens:
                span = range(start, len(row) - tail)
                hidden = [self.mask if at in span else token for at, token in enumerate(row)]
                groups.append(self._queries(row, span, shown=hidden))
        totals = [sum(losses) for losses in self._losses(groups)]
        return [str(int(second < first)) for first, second in zip(totals[::2], totals[1::2], strict=True)]

    def _queries(self, tokens: list[int], span: range, shown: list[int] | None = None) -> list[Query]:
        item = self.encoder.windowed(shown or tokens, span)
        return [
            (item.windows[window], at, tokens[index]) for index, (window, at) in zip(span, item.places, strict=True)
        ]

    def _losses(self, groups: Sequence[Sequence[Query]]) -> list[list[float]]:
        queries = [query for group in groups for query in group]
        lengths = [len(window) for window, _, _ in queries]
        losses = torch.zeros(len(queries), device=self.device)
        batches = passes(range(len(queries)), lengths, PASS_TOKENS.get(self.device.type, PASS_TOKENS["cpu"]))
        with torch.no_grad(), autocast(self.device, self.settings):
            for batch in tqdm(batches, desc="Masking", unit="batch", leave=False, disable=None):
                for start in range(0, len(batch), PASS_ROWS):
                    rows = batch[start : start + PASS_ROWS]
                    losses[rows] = self._batch_losses([queries[index] for index in rows])
        return [part.tolist() for part in losses.cpu().split([len(group) for group in groups])]

    def _batch_losses(self, queries: Sequence[Query]) -> torch.Tensor:
        inputs = self.encoder.inputs([Item([window]) for window, _, _ in queries], self.device)
        positions, targets = torch.tensor([query[1:] for query in queries], device=self.device).T
        rows = torch.arange(len(queries), device=self.device)
        inputs["input_ids"][rows, positions] = self.mask

        with _going_on_with(self.model, lambda states: states[rows, positions, None]):
            logits = self.model(**inputs).logits
        return functional.cross_entropy(logits[:, 0].float(), targets, reduction="none")


def _going_on_with(model: Any, pick: Callable[[torch.Tensor], torch.Tensor]) -> RemovableHandle:
    """Keep only the picked positions: after the last attention where the layers are known, else before the head."""
    if model.config.model_type in FAMILIES:
        after_attention = model.base_model.encoder.layer[-1].attention.output
        return after_attention.register_forward_pre_hook(lambda _, states: tuple(map(pick, states)))

    def cut(module: Any, arguments: Any, output: Any) -> None:
        output.last_hidden_state = pick(output.last_hidden_state)

    return model.base_model.register_forward_hook(cut)


def _shared_start(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))
