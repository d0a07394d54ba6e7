"""Timing torch's way and ours on this machine, once, for each kind of op in `choices`.

Made-up tensors of rising size are timed, never a model's own. So a batch of another size starts no timing.
"""

from __future__ import annotations

import functools
import os
import time
from typing import Callable, Iterable, Mapping, Tuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat import cache, choices
from mmcompat.log import say_once
from mmcompat.ops.matmul import has_onednn, product_by_onednn
from mmcompat.tuning import onednn, winograd
from mmcompat.tuning.machine import processor
from mmcompat.versions import satisfied

_Ways = Tuple[Callable[[], object], Callable[[], object]]  # torch's and ours
_TILES = (24, 48, 96, 192, 384, 768)
_MULTIPLY_ADDS = (2**21, 2**24, 2**27)
_MOST_TIMED = 2**31  # multiply-adds
_MARGIN = 0.9  # here the kernels are in cache, and ours are the larger ones


def of_this_machine() -> Mapping[str, int]:
    is_deterministic = torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    may_hang = torch.get_num_threads() > 1 and not satisfied("torch>=2")  # in its own convolution's backward
    if is_deterministic or may_hang or not has_onednn():
        return choices.DEFAULTS
    return _cached(torch.get_num_threads())


@functools.lru_cache(maxsize=None)
def _cached(threads: int) -> Mapping[str, int]:
    limits = sorted(each for each in os.environ.items() if each[0].endswith(("_CPU_ISA", "_ENABLE_INSTRUCTIONS")))
    name = f"choices-{cache.digest(processor(), torch.__version__, threads, limits, dict(choices.DEFAULTS))}"
    if (known := cache.read(name)) is not None:
        return known
    say_once("timing this machine's convolutions, once")
    with torch.inference_mode(False), torch.enable_grad():
        measured = _measure()
    known = cache.read(name) or measured  # another process may have been quicker
    cache.write(name, known)
    return known


def _measure() -> dict[str, int]:
    found = {
        "matrix product": _first_win(_MULTIPLY_ADDS, _products),
        "1x1, training": _first_win(_MULTIPLY_ADDS, _pointwise),
    }
    for task, ways in (("training", _training), ("inference", _inference)):
        tiles = choices.NEVER
        for width in choices.WIDTHS:  # where Winograd wins, it does on wider layers too
            sizes = [each for each in _TILES if each < tiles and each * 16 * 9 * width**2 <= _MOST_TIMED]
            tiles = found[f"3x3 of {width}, {task}"] = min(tiles, _first_win(sizes, functools.partial(ways, width)))
    return found


def _first_win(sizes: Iterable[int], ways_at: Callable[[int], _Ways]) -> int:
    for size in sizes:
        ways = ways_at(size)
        theirs, ours = map(min, zip(*([_seconds(way) for way in ways] for _ in range(3))))
        if ours < _MARGIN * theirs:
            return size
    return choices.NEVER


def _seconds(way: Callable[[], object]) -> float:
    started = time.perf_counter()
    way()
    return time.perf_counter() - started


def _maps(channels: int, pixels: int) -> Tensor:
    return torch.ones(1, pixels // 16, 16, channels, dtype=torch.float32, device="cpu").permute(0, 3, 1, 2)


def _with_backward(input: Tensor, side: int, *layers: Callable[[Tensor, Tensor], Tensor]) -> _Ways:
    sources = input.requires_grad_(), input.new_ones(input.shape[1], input.shape[1], side, side).requires_grad_()
    theirs, ours = (lambda layer=layer: torch.autograd.grad(layer(*sources), sources, input) for layer in layers)
    return theirs, ours


def _products(size: int) -> _Ways:
    left, right = (_maps(256, rows).permute(0, 2, 3, 1).view(rows, 256) for rows in (size // 256**2, 256))
    return lambda: left @ right, lambda: product_by_onednn(left, right)


def _pointwise(size: int) -> _Ways:
    ours = functools.partial(F.conv2d, dilation=onednn.POINTWISE.dilation)
    return _with_backward(_maps(256, size // 256**2), 1, F.conv2d, ours)


def _training(width: int, tiles: int) -> _Ways:
    theirs = functools.partial(F.conv2d, padding=1)
    return _with_backward(_maps(width, 16 * tiles), 3, theirs, lambda *both: winograd.Winograd.apply(*both, None))


def _inference(width: int, tiles: int) -> _Ways:
    input, shape = _maps(width, 16 * tiles), (width, width, 3, 3)
    direct = onednn.Kernel(shape, winograd.GEOMETRY, lambda: input.new_ones(shape), {})
    tiled = direct._replace(packed={})
    return lambda: onednn.convolve(input, direct, None), lambda: winograd.convolve(input, tiled, None)
