"""Running a function on every rank: in this process, in new ones, or as one rank of a launcher's."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from torch import distributed
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from budwood import ranks
from budwood.errors import Stopped, TrainingError, UserError
from budwood.hardware import core_count, reuse_freed_memory
from budwood.processes import die_with_parent, signals_held, stop_requests
from budwood.training.placement import Placement, under_launcher

LOOPBACK = "127.0.0.1"
START_METHOD = "spawn"  # neither CUDA nor OpenMP survives a fork
DEFAULT_TIMEOUT = 1800  # as in TrainingArguments


def run_on_ranks(work: Callable[[], None], placement: Placement, timeout: float = DEFAULT_TIMEOUT) -> None:
    if placement.device == "cpu":
        os.environ["DS_ACCELERATOR"] = "cpu"  # or DeepSpeed picks a GPU, or warns that there is none
    if under_launcher():
        _run_as_rank(work, placement, timeout)
    elif placement.ranks == 1 and not placement.zero:
        _run(work, placement)
    else:
        _spawn(work, placement, timeout)
    # Evaluation comes next, in processes that need this one's GPU memory.
    gc.collect()
    torch.cuda.empty_cache()


def _run(work: Callable[[], None], placement: Placement) -> None:
    if placement.device == "cpu":
        reuse_freed_memory()
    try:
        work()
    finally:
        unset_hf_deepspeed_config()  # or ZeRO-3 would go on sharding every model that this process loads


def _run_as_rank(work: Callable[[], None], placement: Placement, timeout: float) -> None:
    with ranks.joined(placement.device, timeout):
        with ranks.together():
            if placement.zero:
                _start_deepspeed()
        _run(work, placement)
        ranks.from_each(None)


def _start_deepspeed() -> None:
    with redirect_stdout(sys.stderr):
        import deepspeed

        # Its shared-memory collectives for CPUs would first take over a minute, and a compiler, to build.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed(distributed.get_backend(), auto_mpi_discovery=False)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def become_rank(rank: int, count: int, port: int) -> None:
    """Set what a launcher would, for ranks that are all on this machine."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    os.environ.update(MASTER_ADDR=LOOPBACK, MASTER_PORT=str(port))
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


def _spawn(work: Callable[[], None], placement: Placement, timeout: float) -> None:
    port = free_port()
    context: Any = multiprocessing.get_context(START_METHOD)
    pipes, started = list[Connection](), list[Any]()

    def pass_on() -> None:
        for process in started:
            process.terminate()

    if START_METHOD == "spawn":
        resource_tracker.ensure_running()  # started along with a rank, it would undo `signals_held`
    with stop_requests(pass_on) as stop:
        try:
            for rank in range(placement.ranks):
                ours, theirs = context.Pipe(duplex=False)
                pipes.append(ours)
                process = context.Process(target=_spawned, args=(rank, work, placement, timeout, port, theirs))
                with theirs, signals_held(signal.SIGINT):  # Ctrl-C reaches the ranks through this process alone
                    process.start()
                started.append(process)
            if stop.number:
                pass_on()
            codes, errors = _wait_for_all_or_a_failure(started, pipes)
        finally:
            for process in started:
                process.kill()
            for process in started:
                process.join()
            for pipe in pipes:
                pipe.close()
    killed = [(rank, code) for rank, code in enumerate(codes) if code and code < 0]
    # The others fail when one is killed, and their errors say nothing of the cause.
    error = None if killed or not errors else errors[0]
    if isinstance(error, UserError):
        raise error
    if stop.number:
        raise Stopped(128 + stop.number)
    if error:
        raise error
    if any(codes):
        cause = f"rank {killed[0][0]} got signal {-killed[0][1]}" if killed else f"the ranks' exit codes are {codes}"
        raise TrainingError(f"Training stopped: {cause}. Repeat the command to resume.")


def _wait_for_all_or_a_failure(
    processes: Sequence[Any], pipes: Sequence[Connection]
) -> tuple[list[int | None], list[BaseException]]:
    """Errors are read as they come: a rank cannot end while one that is longer than its pipe is unread."""
    running, unread, errors = {process.sentinel: process for process in processes}, list(pipes), []
    while True:
        over = not running or any(process.exitcode for process in processes)
        for ready in wait([*unread, *running], 0 if over else None):
            if isinstance(ready, Connection):
                unread.remove(ready)
                with suppress(EOFError, OSError):  # it has ended with no error, or was killed
                    errors.append(ready.recv())
            else:
                running.pop(ready).join()
        if over:
            return [process.exitcode for process in processes], errors


def _spawned(rank: int, work: Callable[[], None], placement: Placement, timeout: float, port: int, pipe: Any) -> None:
    die_with_parent()
    become_rank(rank, placement.ranks, port)
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)  # or tqdm's lock would leak when this rank is ended
    threads = os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core_count() // placement.ranks)))
    torch.set_num_threads(int(threads))
    try:
        _run_as_rank(work, placement, timeout)
        return
    except (UserError, Stopped) as error:
        pipe.send(error)
    except Exception:
        pipe.send(RuntimeError(f"Rank {rank} failed:\n{traceback.format_exc(limit=-40)}"))
    os._exit(1)  # an orderly exit could wait for the other ranks
