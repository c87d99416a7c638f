"""Turning corpus text into token ids and words, with any fast tokenizer."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from budwood.store import digest

# Pre-tokenisers cut at an apostrophe, but Ukrainian м'яч and English don't are one word each.
INNER_APOSTROPHE = re.compile(r"['’](?<=\w.)(?=\w)")
TEXTS_PER_CALL = 32  # so that the tokenizer's results stay in the processor's cache


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray
    word_starts: np.ndarray  # True at the first piece of each word

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, part: slice) -> "Tokens":
        return Tokens(self.ids[part], self.word_starts[part])


class Encoder:
    """A private copy of a tokenizer, so that BPE-dropout can never reach the one that is saved.

    It reads `<mask>` and its like as plain text.
    """

    def __init__(self, tokenizer: Any, bpe_dropout: float = 0.0) -> None:
        self.cls_id, self.sep_id, self.mask_id = tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id
        self.is_special = np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        self.ordinary_ids = np.flatnonzero(~self.is_special)
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        spec.update(truncation=None, padding=None, post_processor=None)
        if spec["model"]["type"] == "BPE":
            spec["model"]["dropout"] = bpe_dropout or None
        if spec["model"]["type"] == "Unigram":
            # Its special tokens are also pieces, which it would match in text. No word contains a space.
            for index in tokenizer.all_special_ids:
                if index < len(spec["model"]["vocab"]):
                    spec["model"]["vocab"][index][0] += " "
            spec["added_tokens"] = [token for token in spec["added_tokens"] if not token["special"]]
        self._spec = json.dumps(spec)
        self.fingerprint = digest(self._spec)
        self._backend: Tokenizer | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A pickled Tokenizer forgets `encode_special_tokens`.
        return self.__dict__ | {"_backend": None}

    @property
    def backend(self) -> Tokenizer:
        if self._backend is None:
            self._backend = Tokenizer.from_str(self._spec)
            self._backend.encode_special_tokens = True
        return self._backend

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Each text's tokens, with no special tokens around them."""
        encoded = []
        blocks = (texts[start : start + TEXTS_PER_CALL] for start in range(0, len(texts), TEXTS_PER_CALL))
        encodings = (one for block in blocks for one in self.backend.encode_batch(block, add_special_tokens=False))
        for text, encoding in zip(texts, encodings, strict=True):
            words = np.array([-1, *encoding.word_ids], dtype=np.int32)
            starts = words[1:] != words[:-1]
            for match in INNER_APOSTROPHE.finditer(text):
                before = encoding.char_to_token(match.start() - 1)
                after = encoding.char_to_token(match.end())
                if before is not None and after is not None:
                    starts[before + 1 : after + 1] = False
            encoded.append(Tokens(np.array(encoding.ids, dtype=np.int32), starts))
        return encoded
