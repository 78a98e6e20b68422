"""Time a training step in raydal, in a loop over torch.nn models and under vmap, all in turn.

It uses a GPU if there is one, and else one core, which should be idle. It needs no Ray.
"""

import argparse
import collections
import contextlib
import itertools
import math
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import get_args
from unittest import mock

import threadpoolctl
import torch
from contests import Contest, Train, contests
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from raydal import machine
from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.cluster.tensor_units import torch_state
from raydal.nn import products
from raydal.nn.checkpoints import Progress
from raydal.settings import Precision

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_WARM_STEPS = 5
_SIDE = 8192 if DEVICE == "cuda" else 1024


class _Enough(Exception):
    pass


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _all_at(precision: Precision) -> contextlib.AbstractContextManager[None]:
    """Every trainer and the rate get TF32 alike. bfloat16 is raydal's alone."""
    return products.products_at(
        "float32" if precision == "float32" else "tf32", torch.device(DEVICE)
    )


def until(train: Train, members: int, enough: Callable[[int], bool], precision: Precision) -> None:
    def report(steps: int) -> None:
        if enough(steps):
            raise _Enough

    progress = Progress(report, precision=precision)
    with contextlib.suppress(_Enough), _all_at(precision), progress.current():
        train(members)


def seconds(train: Train, members: int, precision: Precision, least: float) -> float:
    """For one member's step, once it is warm."""
    marks = {}

    def enough(steps: int) -> bool:
        if steps % _WARM_STEPS == 0:
            marks[steps] = now()
        return steps in marks and marks[steps] - marks[_WARM_STEPS] > least

    until(train, members, enough, precision)
    return (marks[max(marks)] - marks[_WARM_STEPS]) / (max(marks) - _WARM_STEPS) / members


class _Counter(TorchDispatchMode):
    """PyTorch's own counter cannot follow a gradient penalty."""

    total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if count := flop_registry.get(func.overloadpacket):
            self.total += count(*args, **kwargs or {}, out_val=result)
        return result


def operations(train: Train) -> int:
    """In the matrix products and convolutions of one member's second step."""
    totals = []
    # The counter would not see NumPy's products.
    with _Counter() as counter, mock.patch.object(products, "uses_openblas", bool):
        until(train, 1, lambda n: totals.append(counter.total) or n == 2, "float32")
    return totals[1] - totals[0]


def megabytes(train: Train, members: int, precision: Precision) -> float:
    """The peak of the tensors that training makes, for each member."""
    run = partial(until, train, members, _WARM_STEPS.__eq__, precision)
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / members / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(changes)) / members / 1e6


def product_rate() -> float:
    """Operations a second on two large square matrices, by the fastest library."""
    a, b = torch.randn(2, _SIDE, _SIDE, device=DEVICE)
    ways: list[Callable[[], object]] = [lambda: a @ b]
    if DEVICE == "cpu":
        ways.append(lambda: a.numpy() @ b.numpy())
    if DEVICE == "cpu" and torch.backends.mkldnn.is_available():
        ways.append(partial(torch.nn.functional.linear, a.to_mkldnn(), b.to_mkldnn()))

    def timed(way: Callable[[], object]) -> float:
        started = now()
        way()
        return now() - started

    return 2 * _SIDE**3 / min(statistics.median(timed(way) for _ in range(8)) for way in ways)


def compare(contest: Contest, flags: argparse.Namespace) -> list[str]:
    """Each trainer has the group that raydal would choose. The loop's models take turns."""
    runner = Runner(InProcess(DEVICE, 1), Hardware(1, DEVICE), 1, flags.group_size)
    size = len(runner.groups("", contest.members, values=contest.values)[0])
    rounds = collections.defaultdict[str, list[float]](list)
    for _ in range(flags.rounds):
        with _all_at(flags.precision):
            rounds["rate"].append(product_rate())
        for name, train in contest.trainers.items():
            rounds[name].append(seconds(train, size, flags.precision, flags.seconds))
    median = {name: statistics.median(values) for name, values in rounds.items()}
    own, loop = contest.trainers["raydal"], contest.trainers["loop"]
    return [
        f"{size}",
        *(f"{1000 * median.get(name, math.nan):.3g}" for name in ("raydal", "loop", "vmap")),
        f"{median['loop'] / median['raydal']:.2f}",
        f"{median['rate'] / 1e9:.0f}",
        *(f"{operations(way) / median['raydal'] / median['rate']:.2f}" for way in (own, loop)),
        " / ".join(f"{megabytes(t, size, flags.precision):.1f}" for t in contest.trainers.values()),
    ]


def main() -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler talks across the table
    known = dict(contests())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"parts of {', '.join(known)}; all by default")
    parser.add_argument("--precision", choices=get_args(Precision), default="auto")
    parser.add_argument("--group-size", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each timing, at least")
    parser.add_argument("--restart-gain", type=float, default=0, help="fail if 128 gain less")
    flags = parser.parse_args()
    kernels = {each.get("architecture") for each in threadpoolctl.threadpool_info()} - {None}
    print(f"raydal multiplies {products.described(flags.precision, DEVICE)}.")
    print(f"The BLAS kernels are for {', '.join(sorted(kernels)) or 'an unnamed processor'}.\n")
    print(
        "| Step | Group | raydal, ms | Loop | vmap | Gain | GFLOPS | Share | By the loop's count "
        "| MB |\n" + "|---" * 10 + "|"
    )
    slow = []
    torch.set_flush_denormal(True)
    with machine.limited(1), torch_state(1):
        for name, make in known.items():
            if any(part in name for part in flags.names or [""]):
                cells = compare(contest := make(DEVICE), flags)
                print("|", " | ".join([name, *cells]), "|", flush=True)
                slow += [name] * (contest.members == 128 and float(cells[4]) < flags.restart_gain)
    if slow:
        raise SystemExit(f"Under {flags.restart_gain:g} times the loop: {', '.join(slow)}")


if __name__ == "__main__":
    main()
