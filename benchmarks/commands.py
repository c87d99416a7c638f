"""Seconds that each command and stage takes, with real XLM-R base and empty caches.

python -m benchmarks.commands LANGUAGE CORPUS [--task NAME=DATA]... [--rows N]
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from unittest.mock import patch

import budwood
from budwood.data.corpus import prepare_corpus
from budwood.models.loading import load_masked_lm, load_tokenizer
from budwood.settings import Source
from budwood.training.resumable import ResumableTrainer

T = TypeVar("T")

SOURCE = "FacebookAI/xlm-roberta-base"
SMALL_STEP = ["data.batch_size=4", "data.validation_sequences=4"]


def timed(what: str, work: Callable[[], T]) -> T:
    started = time.perf_counter()
    result = work()
    print(f"| {what} | {time.perf_counter() - started:.2f} |", flush=True)
    return result


def shell(what: str, *arguments: str | Path) -> None:
    command = [sys.executable, "-m", "budwood", *map(str, arguments)]
    finished = timed(what, lambda: subprocess.run(command, capture_output=True, text=True))
    if finished.returncode:
        sys.exit(finished.stderr)


def time_preparing(scratch: Path, language: str, corpus: str) -> None:
    shell("`--help`", "--help")
    shell("`list`", "list")
    shell("`show`", "show", "herbert_base")
    shell("`new`", "new", scratch / "recipe", "--from", "herbert_base", "--language", language)
    shell("`corpus`", "corpus", corpus)
    texts, words = list(prepare_corpus(Source(corpus)).documents["text"]), scratch / "words.txt"
    words.write_text("\n".join(word for text in texts for word in text.split()), encoding="utf-8")
    shell("`corpus`, the same with one word a line", "corpus", words)
    tokenizer = timed("`train_tokenizer`, 50k", lambda: budwood.train_tokenizer(lambda: texts, 50_000))
    source = load_masked_lm(SOURCE), load_tokenizer(SOURCE)
    timed("`transfer_vocabulary`, 50k", lambda: budwood.transfer_vocabulary(*source, tokenizer, texts))


def time_running(base: Path, small: Path, language: str, corpus: str) -> None:
    run = ["--corpus", corpus, "--steps", "1", f"language={language}", *SMALL_STEP]
    shell("`run herbert_base`, one small step, with all set-up", "run", "herbert_base", "--output", base, *run)
    shell("the same again, finished", "run", "herbert_base", "--output", base, *run)
    checkpoint = base / "checkpoints" / "checkpoint-1"
    further = ["--from", str(checkpoint), "--output", f"{base}-further", *run, "--steps", "2"]
    shell("one more step, `--from` its checkpoint", "run", "herbert_base", *further)
    shell("`run robbertje_bort`, with all set-up", "run", "robbertje_bort", "--output", small, *run, f"teacher={base}")
    shell("`export`", "export", checkpoint, base.with_name("exported"))


def time_a_large_vocabulary(folder: Path, language: str, corpus: str) -> None:
    save = ResumableTrainer._save_checkpoint
    overrides = [f"language={language}", "tokenizer.vocab_size=250000", *SMALL_STEP]
    request = budwood.Request("herbert_base", corpus=[corpus], output=folder, steps=1, overrides=overrides)
    with patch.object(
        ResumableTrainer, "_save_checkpoint", lambda *given: timed("a checkpoint, 250k", lambda: save(*given))
    ):
        model = timed("`budwood.run`, 250k, with all set-up", lambda: budwood.run(request))
    print(f"The text filled {len(load_tokenizer(str(model))):,} of the 250,000 tokens.", file=sys.stderr)
    checkpoint = folder / "checkpoints" / "checkpoint-1"
    timed("`export_checkpoint`, 250k", lambda: budwood.export_checkpoint(checkpoint, folder.with_name("wide-export")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language")
    parser.add_argument("corpus")
    parser.add_argument("--task", action="append", default=[], metavar="NAME=DATA")
    parser.add_argument("--rows", type=int, default=64, help="of each task; pseudo-perplexity gets an eighth")
    options = parser.parse_args()
    print("| what | seconds |\n|---|---|")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["BUDWOOD_CACHE"] = str(scratch / "cache")
        base, small = scratch / "base", scratch / "small"
        time_preparing(scratch, options.language, options.corpus)
        time_running(base, small, options.language, options.corpus)
        for task, _, data in (one.partition("=") for one in [*options.task, f"pppl={options.corpus}"]):
            rows = options.rows // 8 if task == "pppl" else options.rows
            once = ["--seeds", "1", "epochs=1", f"max_rows={rows}"]
            shell(f"`evaluate`, {task}, {rows} rows", "evaluate", base, "--task", task, "--data", data, *once)
        shell("`report`, both runs", "report", base, small, "--output", scratch / "report.html")
        time_a_large_vocabulary(scratch / "wide", options.language, options.corpus)


if __name__ == "__main__":
    main()
