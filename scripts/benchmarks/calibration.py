"""How often is a symmetric distribution certified, and how often its asymmetric twin?"""

import argparse
import concurrent.futures
import multiprocessing
from functools import partial

import numpy as np
from planted import PLANTED

import raydal


def certified(name: str, symmetric: bool, rows: int, run: int) -> bool:
    """One run of the default certificate, on a fresh sample."""
    rng = np.random.default_rng([list(PLANTED).index(name), symmetric, run])
    # Neither the rival search nor the diagnostics can change whether a run is certified.
    settings = {"rival": False, "diagnostics": False}
    seed = int(rng.integers(2**31))
    result = raydal.certify(
        PLANTED[name](rng, rows, symmetric), seed=seed, workers=0, settings=settings
    )
    assert not result.dimensions_dropped
    return result.verdict == "identifiable"


def _one_thread() -> None:
    import torch

    torch.set_num_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PLANTED)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--rows", type=int, default=12_000)
    parser.add_argument("--processes", type=int)
    flags = parser.parse_args()
    print(f"Called identifiable, of {flags.runs}; δ allows {flags.runs / 32:.1f} when symmetric")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(flags.processes, context, _one_thread) as pool:
        for name in flags.only or PLANTED:
            symmetric, twin = (
                sum(pool.map(partial(certified, name, kind, flags.rows), range(flags.runs)))
                for kind in (True, False)
            )
            print(f"{name:20} symmetric {symmetric:4}   twin {twin:4}", flush=True)


if __name__ == "__main__":
    main()
