"""The processor and the allocator."""

from __future__ import annotations

import ctypes
import functools
import logging
import platform
from pathlib import Path

import torch

from mmcompat import settings
from mmcompat.log import say_once
from mmcompat.versions import satisfied

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT = 128 * 2**20  # larger blocks fragment the heap, to many times the memory in use


def processor() -> str:
    """Its name and features."""
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else [platform.processor()]
    return " ".join(sorted({line for line in lines if line.startswith(("model", "flags", "Features", "CPU part"))}))


@functools.lru_cache(maxsize=None)
def bf16_obstacle() -> str | None:
    """Why bfloat16 would be slower than float32 here, if it would."""
    if not satisfied("torch>=2.1"):
        return "torch before 2.1 is slow in it"
    features = set(processor().split())
    return None if features & {"avx512_bf16", "amx_bf16", "bf16"} else "this processor has no instructions for it"


def keep_freed_memory() -> None:
    """glibc unmaps a large tensor when it is freed, so every step would fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        mallopt(_M_TRIM_THRESHOLD, -1)  # never


def _obstacle_on_gpu() -> str | None:
    if not satisfied("torch>=2.1"):
        return "torch before 2.1 cannot resize maps in it"
    has_it = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    return None if has_it else "this GPU has no instructions for it"


def uses_bf16(on_cpu: bool) -> bool:
    if settings.current().precision != "bf16":
        return False
    obstacle = bf16_obstacle() if on_cpu else _obstacle_on_gpu()
    obstacle = obstacle or (None if settings.current().tuning else "tuning is off")
    if obstacle:
        say_once(f"mixed precision: staying in float32, not bfloat16, because {obstacle}", logging.WARNING)
    else:
        say_once("mixed precision: bfloat16 in convolutions and linear layers; losses and boxes stay in float32")
    return obstacle is None
