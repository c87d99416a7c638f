"""Real tokens per second of budwood, stock and tuned stock, one after another on this machine. No downloads.

python -m benchmarks.training [--recipe NAME]... [--lengths mixed|full]... [--corpus PATH] [--zero N] [--quick]
"""

import argparse
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
import transformers

from benchmarks.timing import Scale, flops_per_token, matmul_ceiling, measure
from benchmarks.workload import ORIGINS, SAMPLE, Workload
from budwood.hardware import gpu_count
from budwood.models.loading import load_config
from budwood.training.job import Job

CONTENDERS = ("stock", "tuned stock", "budwood")
OURS = ("of the ceiling", "waits for data", "warm-up", "a data worker")


def scale_for(recipe: str, full: bool, quick: bool) -> Scale:
    distils = recipe.startswith("robbertje")
    if not gpu_count():  # two warm-up steps, as the second is the first to hold Adam's state beside activations
        if recipe == "herbert_large":  # stock would not fit in 24 GB with more than seven
            return Scale(8, 4, 4, 2, 2) if full else Scale(28, 7, 2, 2, 2)
        return Scale(8, 8, 8, 2, 2) if full else Scale(96, 16, 8, 2, 2) if distils else Scale(32, 8, 4, 2, 2)
    # 128 sequences of base fit an 80 GB card with room to spare. A teacher's logits or a large model halve that.
    share = torch.cuda.get_device_properties(0).total_memory / 80e9 / (1 if recipe == "herbert_base" else 2)
    micro_batch = max(1, min(128, int(128 * share)))
    scale = Scale(1024 if distils else 2560, micro_batch, micro_batch, 3, 10 if distils else 4, 40)
    return replace(scale, batch_size=scale.batch_size // 4) if quick else scale


def worker_speed(job: Job) -> float:
    """Tokens per second of one core that reads, tokenises, masks and packs."""
    with patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        tokens, started = 0, time.perf_counter()
        # Long enough that loading the tokenizer, or one pause of the machine, does not decide it.
        while (seconds := time.perf_counter() - started) < 10:
            tokens += job.steps.at(0).row(tokens + np.arange(500)).counts["tokens"]
        return tokens / seconds


def table_row(job: Job, contenders: list[str], scale: Scale) -> list[str]:
    results = {contender: measure(job, contender, scale) for contender in contenders}
    ours, settings = results["budwood"], job.settings
    cells = [
        f"{timing.tokens_per_second:,.0f}, {timing.peak_gib:.1f} GiB"
        + f" ({ours.tokens_per_second / timing.tokens_per_second:.2f}x)" * (contender != "budwood")
        for contender, timing in results.items()
    ]
    teacher = load_config(settings.teacher) if settings.teacher else None
    flops = flops_per_token(load_config(str(job.folder.initial_model)), teacher, settings.data.mask_probability)
    share = ours.tokens_per_second * flops / matmul_ceiling(job.placement)
    return [*cells, f"{share:.0%}", f"{ours.waiting:.1%}", f"{ours.warm_up_seconds:.0f} s", f"{worker_speed(job):,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", action="append", choices=list(ORIGINS))
    parser.add_argument("--lengths", action="append", choices=["mixed", "full"])
    parser.add_argument("--baseline", action="append", choices=[*CONTENDERS[:-1], "none"])
    parser.add_argument("--corpus", default=SAMPLE)
    parser.add_argument("--zero", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="on a GPU, a quarter of the recipes' batch sizes")
    options = parser.parse_args()
    contenders = [name for name in CONTENDERS if name in [*(options.baseline or CONTENDERS), "budwood"]]
    header = ["recipe", "lengths", *contenders, *OURS]
    lines = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    with TemporaryDirectory() as scratch:
        os.environ["BUDWOOD_CACHE"] = str(Path(scratch) / "cache")
        workload = Workload(Path(scratch), options.corpus)
        for recipe in options.recipe or ORIGINS:
            for kind in options.lengths or ["mixed", "full"]:
                scale = scale_for(recipe, kind == "full", options.quick)
                steps = scale.warm_up_steps + scale.timed_steps + scale.further_steps
                settings = [f"hardware.zero={options.zero}"]
                if recipe.startswith("herbert"):  # as many micro-batches as stock, so that memory compares
                    settings += [f"hardware.micro_batch_tokens={512 * (scale.stock_micro_batch + 1)}"]
                job = workload.job(recipe, kind == "full", scale.batch_size, steps, settings)
                lines.append(f"| {' | '.join([recipe, kind, *table_row(job, contenders, scale)])} |")
                print(lines[-1], file=sys.stderr)
    print("Real tokens per second and peak memory, with budwood's speed-up in brackets. The last four are budwood's.")
    print(f"{job.placement.describe()}; torch {torch.__version__}, transformers {transformers.__version__}.\n")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
