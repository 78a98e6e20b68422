"""The experiments of Andéol et al. (2021)."""

from collections.abc import Mapping, Sequence
from typing import Any

from apart import DomainsApart
from bench import Bench, spread, table

import raydal
from raydal.data.readers import read
from raydal.data.roles import Request
from raydal.invariance.summary import CriticRecord
from raydal.machine import data_folder

DIGITS = ("mnist", "svhn")
PACS = ("pacs:art", "pacs:cartoon", "pacs:photo", "pacs:sketch")
_SEMI_SUPERVISED = {"vat.weight": 1, "vat.radius": 0.56, "vat.xi": 2.2, "entropy": 1}
_LABELS = 3000
_FROZEN = {"labels": 500, "features": "resnet18.a1_in1k", "lr": 5e-4, "critic.weight": 0.1}
_FROZEN |= {"vat.weight": 1, "vat.radius": 10, "entropy": 0.3, "mixup": 1}
_FINE_TUNED = {"fine_tune.epochs": 1, "fine_tune.weights": "0.25,0.75"}


def _run(
    bench: Bench,
    name: str,
    preset: str,
    data: Sequence[object],
    quick: Mapping[str, Any],
    **more: Any,
) -> Any:
    """`quick` has what that preset needs to stand in for the paper's."""
    chosen = {"settings": quick} if bench.preset == "quick" else {"preset": preset}
    chosen["settings"] = {**chosen.get("settings", {}), **more.pop("settings", {})}
    return bench.run(name, raydal.invariant, *data, **chosen, **more)


def _table(rows: Mapping[str, Sequence[CriticRecord]]) -> None:
    """A row's records are those of its seeds."""
    fields = ["mean_accuracy", "min_accuracy", "wasserstein", "wasserstein_normalised"]
    fields += ["wasserstein_floor", "probe_accuracy"]
    domains = list(next(iter(rows.values()))[0].accuracy)
    table(
        ["", "Seeds", *domains, "Mean", "Least", "Distance", "Normalised", "Its floor", "Probe"],
        (
            [name, len(records)]
            + [spread(record.accuracy[domain] for record in records) for domain in domains]
            + [spread(getattr(record, field) for record in records) for field in fields]
            for name, records in rows.items()
        ),
    )


def _by_critic(runs: Sequence[Any]) -> None:
    records = [critic for run in runs for critic in run.critics]
    _table(
        {name: [r for r in records if r.name == name] for name in sorted({r.name for r in records})}
    )


def _digits(bench: Bench, seed: int, *critics: str, **settings: Any) -> Any:
    name = f"digits-{'-'.join(critics)}-{seed}"
    options = {"critic": critics, "seed": seed, "settings": settings}
    return _run(bench, name, "table-1", DIGITS, {"labels": _LABELS}, **options)


def table_1(bench: Bench) -> None:
    runs = [_digits(bench, seed, "class", "none", umap=not seed) for seed in bench.seeds(3)]
    _by_critic([*runs, _digits(bench, 0, "joint", "marginal", umap=False)])


def ablation(bench: Bench) -> None:
    """What is left for a critic to gain: the same network with every label, and a weaker one."""
    own = {"encoder": DomainsApart, "settings": {"augment.tint": False, "steps": 3000}}
    rows = {
        "every label": {"critic": "none", "settings": {"labels": None}},
        "batch norm by domain": {"critic": ["class", "none"], **own},
    }
    quick = {"labels": _LABELS, "umap": False}
    runs = {k: _run(bench, "ablation", "table-1", DIGITS, quick, **row) for k, row in rows.items()}
    _table({f"{k}, {c.name}": [c] for k, run in runs.items() for c in run.critics})


def _alone(bench: Bench, name: str) -> Any:
    """One domain, as two halves with half of its labels each, and no critic between them."""
    domain = read(name, name, Request(), data_folder(None))
    halves = [(domain.x[start::2], domain.labels.tolist()[start::2]) for start in (0, 1)]
    settings = {"labels": _LABELS // 2, "held_out_rows": 1000, "fine_tune.epochs": 0, "umap": False}
    options = {"critic": "none", "settings": settings}
    return _run(bench, f"vat-{name}", "table-2", halves, _SEMI_SUPERVISED, **options)


def _table_2(bench: Bench) -> dict[str, Any]:
    quick = {"labels": _LABELS, **_SEMI_SUPERVISED, **_FINE_TUNED}
    plain = {"vat.weight": 0, "entropy": 0, "fine_tune.epochs": 0}
    rows = {
        "supervised": {"critic": "none", "settings": plain},
        "semi-supervised": {"critic": "none", "settings": {"fine_tune.epochs": 0}},
        "class": {"critic": "class"},
    }
    return {k: _run(bench, f"vat-{k}", "table-2", DIGITS, quick, **row) for k, row in rows.items()}


def table_2(bench: Bench) -> None:
    runs = _table_2(bench).items()
    _table({k + ", fine-tuned" * c.fine_tuned: [c] for k, run in runs for c in run.critics})
    table(["Alone", "Accuracy"], ([name, _alone(bench, name).mean_accuracy] for name in DIGITS))


def table_3(bench: Bench) -> None:
    def run(seed: int, *critics: str) -> Any:
        options = {"critic": critics, "seed": seed, "settings": {"umap": False}}
        return _run(bench, f"pacs-{'-'.join(critics)}-{seed}", "table-3", PACS, _FROZEN, **options)

    _by_critic([*(run(seed, "class", "none") for seed in bench.seeds(3)), run(0, "marginal")])


def _pictures(bench: Bench, result: Any) -> None:
    folder = bench.folder / f"{bench.name}-{result.folder.name}"
    raydal.report(result.folder, figures=folder)
    print(f"Saved its figures in {folder}")


def figure_4(bench: Bench) -> None:
    _pictures(bench, _digits(bench, 0, "class", "none"))


def figure_5(bench: Bench) -> None:
    for result in _table_2(bench).values():
        _pictures(bench, result)
