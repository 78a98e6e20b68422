"""The cost of `invariant`, two ablations, and a table example. `scripts/reproduce` has the rest."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from measure import measure
from torch import Tensor, nn

from raydal.data.named import data_folder
from raydal.invariance.settings import quick
from raydal.nn.backbones import cnn

_DIGITS = "mnist svhn --labels 1000"
_GAS = " ".join(f"{{data}}/gas_sensor_drift/batch{number}.dat" for number in (1, 2, 6, 9))
COMMANDS = {
    "class": _DIGITS,
    "apart": f"{_DIGITS} --encoder invariance:DomainsApart --set augment.tint=false "
    "--set steps=3000 --set umap=false",
    "vat": f"{_DIGITS} --set vat.weight=1 --set vat.radius=2.5 --set entropy=1 --set umap=false",
    "gas": f"{_GAS} --labels 20 --seeds 3",
}
_FIGURES = (
    "mean_accuracy",
    "min_accuracy",
    "wasserstein",
    "wasserstein_normalised",
    "wasserstein_floor",
    "probe_accuracy",
)


class DomainsApart(nn.Module):
    """`cnn`, with batch norm that sees one domain at a time in training, as the authors' does."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        settings = quick([], images=True)
        self.cnn = cnn(shape, settings.width)
        self.draws = [settings.labelled_batch] * 2 + [settings.batch] * 2

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.cnn(x)
        draws = self.draws if len(x) == sum(self.draws) else self.draws[:2]
        return torch.cat([self.cnn(rows) for rows in x.split(draws)])


def figures(summary: dict[str, Any]) -> Iterator[str]:
    yield summary["protocol"]
    for critic in summary["critics"]:
        values = critic["accuracy"] | {name: critic[name] for name in _FIGURES}
        name = critic["name"] + ", fine-tuned" * critic["fine_tuned"]
        yield f"{name}: " + ", ".join(f"{key} {value:.3f}" for key, value in values.items())
    yield from (f"warning: {warning['code']}" for warning in summary["warnings"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(COMMANDS)}; all by default")
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(COMMANDS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    # The command looks for `DomainsApart` on this path.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    for name in flags.names or COMMANDS:
        for seed in flags.seed:
            words = (word.format(data=data_folder(None)) for word in COMMANDS[name].split())
            out = flags.out and flags.out / f"{name}-{seed}"
            run = measure("invariant", *words, "--seed", seed, out=out)
            print(f"raydal invariant {COMMANDS[name]} --seed {seed}: {run.cost()}")
            print(*(f"    {line}" for line in figures(run.summary)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
