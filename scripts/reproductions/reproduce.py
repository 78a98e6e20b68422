"""Reproduce a table or figure of the papers. A run of the same code and settings is reused."""

import argparse
import sys
from pathlib import Path

import idea
import identifiability
import wasserstein
from bench import Bench

import raydal
from raydal.reports.figures import styled

EXPERIMENTS = {
    "figure-1": idea.figure_1,
    "proposition-4.2": idea.proposition_4_2,
    "table-1": identifiability.table_1,
    "table-1-adversarial": identifiability.table_1_adversarial,
    "figure-2": identifiability.figure_2,
    "figure-3": identifiability.figure_3,
    "figure-4": identifiability.figure_4,
    "figure-4-domainnet": identifiability.figure_4_domainnet,
    "figure-4-pacs": identifiability.figure_4_pacs,
    "figure-5": identifiability.figure_5,
    "figure-6": identifiability.figure_6,
    "invariance-table-1": wasserstein.table_1,
    "invariance-table-1-ablation": wasserstein.ablation,
    "invariance-table-2": wasserstein.table_2,
    "invariance-table-3": wasserstein.table_3,
    "invariance-figure-4": wasserstein.figure_4,
    "invariance-figure-5": wasserstein.figure_5,
}
_CONVERGED = "figure-2", "figure-3"
"""The experiments that say nothing unless ADDA has converged."""


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/reproduce", description=__doc__)
    parser.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument(
        "--preset",
        choices=["quick", "paper"],
        help="by default quick, or figure-2 for Figures 2 and 3",
    )
    parser.add_argument("--trials", type=int, help="in place of the experiment's own number")
    parser.add_argument("--out", type=Path, default=Path("raydal-runs/reproductions"))
    parser.add_argument("--workers", type=int)
    flags = parser.parse_args(words)
    preset = flags.preset or ("figure-2" if flags.name in _CONVERGED else "quick")
    bench = Bench(flags.name, flags.out / preset, preset, flags.trials, flags.workers)
    try:
        with styled():
            EXPERIMENTS[flags.name](bench)
    except (raydal.InputError, raydal.JobError) as error:
        print(f"reproduce: {error}", file=sys.stderr)
        return 2 if isinstance(error, raydal.InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
