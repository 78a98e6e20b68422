"""The experiments of Gulrajani and Hashimoto (2022)."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
from bench import Bench, spread, table

import raydal
from raydal.adaptation.preparation import prepare
from raydal.data.pixels import as_pixels
from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.evaluate.summary import ModelRecord
from raydal.families.settings import AdaptSettings
from raydal.machine import data_folder
from raydal.reports import adapt_figures as plots
from raydal.reports.figures import panel

FAMILIES = ("orthogonal", "mlp", "cnn")
PAIRS = {
    "usps": ("mnist", "usps"),
    "colored": ("colored-mnist:red", "colored-mnist:green"),
    "domainnet": ("domainnet-10:real", "domainnet-10:quickdraw"),
    "pacs": ("pacs:photo", "pacs:sketch"),
}
_TRIALS = 5
_SIDE, _ALL_ROWS = 32, 100_000


def table_1(bench: Bench) -> None:
    plain, million = (
        bench.run(name, raydal.certify, "mnist", whiten="once", settings=more)
        for name, more in [("mnist", {}), ("mnist-million", {"augment": 1_000_000})]
    )
    rows = [
        ["CERTIFY's bound, 70,000 rows", "0.56", plain.column_bound],
        ["The same, a million deformed rows", "0.16", million.column_bound],
        ["Nearest row with another label", "0.51", plain.margin],
    ]
    table(["", "The paper", "raydal"], rows)


def table_1_adversarial(bench: Bench) -> None:
    options = {"mapper": "adversarial", "whiten": "once"}
    seeds = bench.seeds(3)
    runs = [bench.run("adversarial", raydal.certify, "mnist", seed=s, **options) for s in seeds]
    rows = ([s, run.column_bound, round(run.seconds)] for s, run in zip(seeds, runs, strict=True))
    table(["Seed", "CERTIFY's bound, which is 0.56 in the paper", "Seconds"], rows)


def _adda(bench: Bench, pair: str, family: str, seed: int) -> Any:
    settings: dict[str, object] = {"image_size": _SIDE}
    if pair == "usps":
        # The paper's protocol, at any preset.
        settings |= {"rows": 1800, "orthogonal.whiten": False, "mlp.whiten": False}
        settings |= {"cnn.reframe": False}
    options = {"family": family, "seed": seed, "settings": settings}
    return bench.run(f"{pair}-{family}-seed-{seed}", raydal.adapt, *PAIRS[pair], **options)


def _adda_scored_apart(bench: Bench, pair: str, family: str, seed: int) -> Any:
    """A run whose target has evaluation labels only on the rows that train nothing."""
    # With `rows` set, the WOMP-trained model leaves out the members' held-out fold too.
    settings = {"image_size": _SIDE, "rows": _ALL_ROWS}
    source, target = read_pair(*PAIRS[pair], Request(), data_folder(None))
    prepared = prepare(source, target, AdaptSettings().changed(settings | {"seed": seed}))
    apart = set(prepared.rows[prepared.problem.target.held_out()].tolist())
    labels = [label if row in apart else None for row, label in enumerate(target.labels.tolist())]
    data = PAIRS[pair][0], (as_pixels(target, _SIDE).x, labels)
    options = {"family": family, "seed": seed, "settings": settings}
    return bench.run(f"{pair}-{family}-{seed}", raydal.adapt, *data, **options)


def _kept(result: Any) -> list[ModelRecord]:
    return [model for model in result.models if model.kept and model.kind == "member"]


def _selection(bench: Bench, pair: str, seed: int) -> None:
    """Of each family the eight kept members, and the model that is trained against them."""
    models, rows, seconds = [], [], 0.0
    for family in FAMILIES:
        result = _adda(bench, pair, family, seed)
        seconds += result.seconds
        members, trained = _kept(result), result.models[-1]
        models += (own := [*members, trained])
        # The bound's premise is that this is at most 0, and no model's error exceeds it by more.
        excess = min(model.source_accuracy - model.oracle_accuracy for model in members)
        for model in own:
            if (miss := 1 - model.oracle_accuracy - model.womp) > 0:
                print(f"The error of {model.name} exceeds its WOMP by {miss:.3f}.")
        rows.append(
            [
                family,
                spread(model.divergence for model in members),
                spread(model.womp for model in members),
                spread(1 - model.oracle_accuracy for model in members),
                trained.womp,
                1 - trained.oracle_accuracy,
                f"{sum(model.womp >= 1 - model.oracle_accuracy for model in own)} of {len(own)}",
                excess,
            ]
        )
    header = ["Members' divergence", "WOMP", "Error", "WOMP-trained: WOMP", "Error", "Bounded"]
    table(["Family", *header, "A member's least excess of target over source error"], rows)
    for name, score in [("WOMP", lambda m: m.womp), ("error", lambda m: 1 - m.oracle_accuracy)]:
        means = {f: statistics.fmean(score(m) for m in models if m.family == f) for f in FAMILIES}
        print(f"From best to worst by mean {name}: {', '.join(sorted(means, key=means.get))}")
    for score in ("divergence", "womp"):
        bench.save(plots.by_model(models, score), f"{score}-seed-{seed}")
    print(f"Seed {seed} took {seconds:.0f} s.")


def figure_2(bench: Bench) -> None:
    for seed in bench.seeds(1):
        _selection(bench, "usps", seed)


def figure_5(bench: Bench) -> None:
    for seed in bench.seeds(1):
        _selection(bench, "colored", seed)


def figure_3(bench: Bench) -> None:
    config = Path(__file__).parents[2] / "tune_configs/cnn_layers.yaml"
    sweep = bench.run("cnn-layers", raydal.tune, config)
    runs = {t.settings["cnn.layers"]: sweep.run(t.number) for t in sweep.trials if t.run}
    members = {layers: run.models[:-1] for layers, run in runs.items()}
    rows = [
        [
            trial.settings["cnn.layers"],
            trial.status,
            *(
                spread(getattr(model, field) for model in members[trial.settings["cnn.layers"]])
                for field in ("divergence", "womp", "oracle_accuracy")
            ),
            trial.scores["womp"],
            trial.oracle_accuracy,
        ]
        for trial in sweep.trials
        if trial.run
    ]
    header = ["Members' divergence", "WOMP", "Accuracy", "WOMP-trained: WOMP", "Accuracy"]
    table(["Layers", "Status", *header], rows)
    print(f"The sweep picks {sweep.best}, in {sweep.seconds:.0f} s.")
    for score, name in [("divergence", "divergence"), ("womp", "WOMP")]:
        figure, axes = panel(xlabel=name, ylabel="true accuracy on the target")
        for layers, models in members.items():
            x, y = ([getattr(m, field) for m in models] for field in (score, "oracle_accuracy"))
            means, errors = (map(f, (x, y)) for f in (statistics.fmean, statistics.stdev))
            axes.errorbar(*means, *reversed([*errors]), "o", label=str(layers))
        axes.legend(title="layers")
        bench.save(figure, score)


def _calibration(bench: Bench, pair: str, families: Sequence[str]) -> None:
    """ADDA's figures are means over a trial's kept members, each scaled by its own temperature."""
    rows = []
    for family in families:
        results = [_adda_scored_apart(bench, pair, family, seed) for seed in bench.seeds(_TRIALS)]
        kinds = {"ADDA": list(map(_kept, results)), "WOMP": [r.models[-1:] for r in results]}
        bins = [pyarrow.parquet.read_table(r.folder / "calibration.parquet") for r in results]
        curves = []
        for kind, trials in kinds.items():
            means = (
                spread(statistics.fmean(getattr(m, field) for m in models) for models in trials)
                for field in ("oracle_ece", "oracle_accuracy")
            )
            rows.append([family, kind, len(trials), *means])
            names = ([model.name for model in models] for models in trials)
            curves.append((kind, pa.concat_tables(map(plots.of_models, bins, names))))
        bench.save(plots.reliability(curves), f"{family}-reliability")
        bench.save(plots.confidences(curves), f"{family}-confidence")
    table(["Family", "Model", "Trials", "ECE", "Accuracy"], rows)


def figure_4(bench: Bench) -> None:
    _calibration(bench, "colored", ["mlp"])


def figure_4_domainnet(bench: Bench) -> None:
    _calibration(bench, "domainnet", ["mlp"])


def figure_4_pacs(bench: Bench) -> None:
    _calibration(bench, "pacs", ["mlp"])


def figure_6(bench: Bench) -> None:
    _calibration(bench, "colored", ["orthogonal", "cnn"])
