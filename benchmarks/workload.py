"""The fixed work that training is timed on: text cut to set lengths, and random models of the real shapes."""

import json
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from transformers import BertConfig, BertForMaskedLM, PreTrainedTokenizerFast

from budwood.config import Request
from budwood.data.corpus import prepare_corpus
from budwood.data.encoder import Encoder
from budwood.data.token_counts import TokenCounter
from budwood.data.tokenizer import SPECIAL_TOKENS, save_tokenizer, train_tokenizer
from budwood.hardware import gpu_count
from budwood.pipeline import method_for
from budwood.preparation import prepare
from budwood.recipe import Recipe, bundled
from budwood.run_folder import RunFolder
from budwood.settings import Source
from budwood.training.job import Job
from budwood.training.placement import place

SHAPES = {
    "small": {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 512},
    "base": {},
    "large": {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096},
}
# The source's or teacher's size and vocabulary.
ORIGINS = {
    "herbert_base": ("base", 50_000),
    "herbert_large": ("large", 50_000),
    "robbertje_distilbert": ("base", 40_000),
    "robbertje_bort": ("base", 40_000),
}
SAMPLE = str(bundled("recipes") / "herbert_base" / "sample_pl.txt")
# Log-normal, in tokens: documents with a mean near HerBERT's 404, and lines like RobBERTje's.
DOCUMENT_LENGTHS, LINE_LENGTHS = (5.7, 0.8), (3.5, 0.85)
LINES_PER_DOCUMENT = 10
MOST_CHARACTERS = 30_000_000


class Workload:
    def __init__(self, scratch: Path, corpus: str) -> None:
        self.scratch = scratch
        self.text = list(prepare_corpus(Source(corpus, max_size=f"{MOST_CHARACTERS}B")).documents["text"])
        self.tokenizers: dict[Path, Any] = {}

    def job(
        self,
        recipe: str,
        full: bool,
        batch_size: int,
        steps: int,
        settings: list[str],
        origin: tuple[str, int] | None = None,
    ) -> Job:
        """A run as `budwood run` prepares it."""
        size, vocab_size = origin or ORIGINS[recipe]
        model, distils = self.scratch / f"{size}-{vocab_size}", recipe.startswith("robbertje")
        if model not in self.tokenizers:
            self.tokenizers[model] = write_model(model, self.text, size, vocab_size)
        corpus = self.scratch / f"{recipe}-{full}.jsonl"
        write_corpus(corpus, self.text, self.tokenizers[model], distils, full, 4 * batch_size)
        overrides = [f"data.batch_size={batch_size}", "training.eval_strategy=no", "training.eval_on_start=false"]
        overrides += ["training.dataloader_prefetch_factor=1"] * bool(gpu_count())
        if distils:
            overrides += [f"teacher={model}", "student.init=teacher"]
        else:
            overrides += [f"model.source={model}", f"tokenizer.path={model}", "model.init=random", "phases=[]"]
            overrides += ["tokenizer.bpe_dropout=0"] * full
        resolved = Request(recipe, corpus=[corpus], steps=steps, overrides=overrides + settings).settings()
        folder = RunFolder(Path(mkdtemp(dir=self.scratch)))
        with folder.locked():
            return prepare(Recipe.find(recipe), method_for(resolved), place(resolved), folder)


def write_model(folder: Path, text: list[str], size: str, vocab_size: int) -> Any:
    """Random weights are as fast as real ones. A vocabulary that the text cannot fill gets unused tokens."""
    spec = json.loads(train_tokenizer(lambda: text, vocab_size).backend_tokenizer.to_str())
    vocab = spec["model"]["vocab"]
    vocab.update({f"<unused{index}>": index for index in range(len(vocab), vocab_size)})
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(spec)), **SPECIAL_TOKENS)
    config = BertConfig(vocab_size=vocab_size, pad_token_id=tokenizer.pad_token_id, **SHAPES[size])
    BertForMaskedLM(config).save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    return tokenizer


def write_corpus(path: Path, text: list[str], tokenizer: Any, distils: bool, full: bool, sequences: int) -> None:
    """Enough documents for `sequences`: of mixed lengths, or such that every sequence has 512 tokens."""
    words = " ".join(text).split()
    if full:  # with no sentence ends, the lines below are what gets paired
        words = [word for word in words if word.isalpha()]
    stream = cycle(zip(words, TokenCounter(Encoder(tokenizer))(words), strict=True))
    rng = np.random.default_rng(0)

    def line_lengths() -> list[float]:
        if full:
            return [510] if distils else [254, 255]
        return list(
            rng.lognormal(*LINE_LENGTHS, LINES_PER_DOCUMENT) if distils else rng.lognormal(*DOCUMENT_LENGTHS, 1)
        )

    with path.open("w", encoding="utf-8") as file:
        for _ in range(max(sequences, 1000)):
            lines = [_line(stream, max(1, round(length))) for length in line_lengths()]
            file.write(json.dumps({"text": "\n".join(lines)}) + "\n")


def _line(stream: Iterator[tuple[str, int]], tokens: int) -> str:
    words = []
    while tokens:
        word, length = next(stream)
        if length <= tokens:
            words.append(word)
            tokens -= length
    return " ".join(words)
