"""What this machine has."""

import ctypes
import os
import platform

import psutil
import torch

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h
# Small blocks that outlive a micro-batch cut the kept memory into useless pieces.
ALLOCATOR_ENVIRONMENT = {
    # oneDNN's kernels, one for each new shape. It reads these at its first use.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128",
    "LRU_CACHE_CAPACITY": "128",
    # Each thread's own stock of them. Only a new process, such as a rank, reads this.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
}


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def core_count() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def has_bf16(use_cpu: bool = False) -> bool:
    """Whether bf16 is native. Where it is emulated it is slower than float32."""
    if gpu_count() and not use_cpu:
        return all(torch.cuda.get_device_capability(index)[0] >= 8 for index in range(gpu_count()))
    return bool(torch.cpu._is_avx512_bf16_supported())


def cpu_half_precision() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bf16(use_cpu=True))


def describe_device(use_cpu: bool = False) -> str:
    if gpu_count() and not use_cpu:
        card = torch.cuda.get_device_properties(0)
        return f"{card.name} ({card.total_memory / 2**30:.0f} GiB)"
    return f"CPU ({core_count()} cores)"


def reuse_freed_memory() -> None:
    """Make glibc keep freed blocks. By default each large CPU tensor is mapped afresh and faults in page by page."""
    for name, value in ALLOCATOR_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        # Aligning a tensor leaves a sliver beside it. In a fast bin, that would keep freed neighbours from joining.
        libc.mallopt(_M_MXFAST, 0)
