"""Timing one contender's training, in a process of its own."""

import json
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import PreTrainedConfig, TrainerCallback

from benchmarks.baselines import baseline_trainer
from budwood import launch
from budwood.hardware import ALLOCATOR_ENVIRONMENT
from budwood.training.job import Job
from budwood.training.placement import Placement


@dataclass(frozen=True)
class Scale:
    batch_size: int
    stock_micro_batch: int
    tuned_micro_batch: int
    warm_up_steps: int
    timed_steps: int
    # For budwood alone: enough to use up the batches that its workers made while it compiled.
    further_steps: int = 0


@dataclass(frozen=True)
class Timing:
    tokens_per_second: float
    peak_gib: float
    waiting: float  # the share of the time spent waiting for batches
    warm_up_seconds: float  # compilation included
    losses: list[float]  # of each logged step


@dataclass(frozen=True)
class _Timed:
    job: Job
    contender: str
    scale: Scale
    result: Path

    def __call__(self) -> None:
        if self.contender == "budwood":
            trainer = self.job.build_trainer()
        else:
            tuned = self.contender == "tuned stock"
            micro_batch = self.scale.tuned_micro_batch if tuned else self.scale.stock_micro_batch
            trainer = baseline_trainer(self.job, tuned, micro_batch, self.scale.warm_up_steps + self.scale.timed_steps)
        on_gpu, marks, waits = self.job.placement.device == "cuda", [], []
        fetch = trainer.get_batch_samples

        def timed_fetch(*arguments: Any) -> Any:
            asked = time.perf_counter()
            batches = fetch(*arguments)
            waits.append(time.perf_counter() - asked)
            return batches

        class Clock(TrainerCallback):
            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                if on_gpu:
                    torch.cuda.synchronize()
                own = getattr(trainer, "step_tokens", None)
                tokens = sum(own[: state.global_step]) if own else trainer.totals["tokens"]
                marks.append((tokens, time.perf_counter()))
                control.should_save = False

        trainer.get_batch_samples = timed_fetch  # type: ignore[method-assign, assignment]
        trainer.add_callback(Clock())
        begun = time.perf_counter()
        with redirect_stdout(sys.stderr):
            trainer.train()
        warm = self.scale.warm_up_steps
        (first_tokens, started), (tokens, ended) = marks[warm - 1], marks[-1]
        host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        timing = Timing(
            (tokens - first_tokens) / (ended - started),
            (torch.cuda.max_memory_allocated() if on_gpu else host_peak) / 2**30,
            sum(waits[warm : len(marks)]) / (ended - started),
            started - begun,
            [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        )
        if trainer.is_world_process_zero():
            self.result.write_text(json.dumps(asdict(timing)))


def _run(timed: _Timed) -> None:
    placement = timed.job.placement
    if placement.zero and placement.ranks == 1:  # as a launcher's one rank, which spares a second process
        launch.become_rank(0, 1, launch.free_port())
    # The settings of the CPU's allocator are tuning, so plain stock goes without.
    with patch.object(launch, "reuse_freed_memory") if timed.contender == "stock" else nullcontext():
        launch.run_on_ranks(timed, placement)


def measure(job: Job, contender: str, scale: Scale) -> Timing:
    """In a fresh process, so that no contender inherits another's memory."""
    timed = _Timed(job, contender, scale, job.folder.path / "speed.json")
    environment = ALLOCATOR_ENVIRONMENT if job.placement.device == "cpu" and contender != "stock" else {}
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_run, timed).result()
    return Timing(**json.loads(timed.result.read_text()))


def matmul_ceiling(placement: Placement) -> float:
    """The best FLOP/s of a large matmul in the run's precision, on all of its devices."""
    on_gpu = placement.device == "cuda"
    size = 8192 if on_gpu else 3072
    matrix, best = torch.randn(size, size, device=placement.device, dtype=placement.dtype), 0.0
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best * (placement.ranks if on_gpu else 1)


def flops_per_token(config: PreTrainedConfig, teacher: PreTrainedConfig | None, masked_share: float) -> float:
    """Of the linear layers, with the MLM head only where a loss reads it. Attention's own matmuls are left out."""

    def layers(shape: PreTrainedConfig) -> int:
        return shape.num_hidden_layers * shape.hidden_size * (4 * shape.hidden_size + 2 * shape.intermediate_size)

    head = config.hidden_size * (config.hidden_size + config.vocab_size)
    distilling = 2 * (layers(teacher) + head) + 6 * head if teacher else 0
    return float(6 * (layers(config) + masked_share * head) + distilling)
