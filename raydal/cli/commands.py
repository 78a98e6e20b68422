"""The commands and their flags. Each imports what it needs, so that help comes at once."""

from pathlib import Path
from typing import Literal

from cyclopts import App, Parameter

import raydal
from raydal.cli.flags import NO_FLAGS, Flags
from raydal.errors import printable


def _version() -> str:
    import importlib.metadata

    return importlib.metadata.version("raydal")


app = App(
    name="raydal",
    help="Rows adaptation that says how far its result can be trusted.",
    version=_version,
    default_parameter=Parameter(negative=(), show_default=False),
)


@app.command(sort_key=0)
def demo(*, flags: Flags = NO_FLAGS) -> None:
    """Adapt and certify on bundled data, offline."""
    with flags.options("demo") as options:
        found = raydal.demo(**options)
    summaries = {"adapt": found.adaptation.summary, "certify": found.certificate.summary}
    summaries["certify-mirrored"] = found.symmetric.summary
    flags.report(summaries, lambda show: show.demo(found, flags.verbose))


@app.command(sort_key=1)
def certify(
    data: str,
    /,
    *,
    dim: int | None = None,
    delta: float | None = None,
    restarts: int | None = None,
    mapper: str | None = None,
    whiten: Literal["each", "once"] | None = None,
    group: str | None = None,
    flags: Flags = NO_FLAGS,
) -> None:
    """Say whether at most one affine map can align another domain with this one.

    Args:
        data: A table, an array file, a folder of images, or a name such as `mnist`.
        dim: Principal components to keep. By default a rule chooses. Past 128, they serve the
            label bound alone.
        delta: The most probability of a false certificate; 0.05 by default.
        restarts: Restarts of the mapper in each trial; 128 by default.
        mapper: `moments` (the default), `adversarial`, or your own as `module:function`.
        whiten: `each` (the default) for a verdict, or `once` for Algorithm 1 as printed.
        group: The column that says which rows are related. They stay in one split.
    """
    with flags.options("certify") as options:
        result = raydal.certify(
            data,
            dim=dim,
            delta=delta,
            restarts=restarts,
            mapper=mapper,
            whiten=whiten,
            group=group,
            **options,
        )
    flags.show(result, data)


@app.command(sort_key=2)
def adapt(
    source: str,
    target: str,
    /,
    *,
    family: list[str] | None = None,
    seeds: int | None = None,
    features: str | None = None,
    encoder: str | None = None,
    group: str | None = None,
    target_labels: list[str] | None = None,
    new_class: list[str] | None = None,
    metric: Literal["accuracy", "balanced-accuracy"] | None = None,
    flags: Flags = NO_FLAGS,
) -> None:
    """Label the target, and give a floor under the accuracy that uses no target labels.

    Args:
        source: Labelled rows: a table, an array file, class folders, or a name such as `mnist`.
        target: The rows to label. Any labels that it has serve only to check the result.
        family: A family to train, such as `forest`, or your own as `module:Name`. May be repeated.
            By default, those that suit the data.
        seeds: Members per family. By default 1, 5, 8 or 16, by the family.
        features: For images: `pixels` (the default), or a timm model such as `resnet18.a1_in1k`.
            For text columns: a sentence model such as `sentence-transformers/all-MiniLM-L6-v2`.
        encoder: Your own encoder as `module:function`. It adds the family `own`.
        group: The column that says which rows belong together, such as a patient's. They stay in
            one fold, and count as one in the floor's sampling term.
        target_labels: A table of `id` and `label` to learn from, such as a filled-in file of
            `raydal sample`. May be repeated. They are added to any that the run already has.
        new_class: A target label that is a class of its own, though it is spelled nearly like
            another. May be repeated.
        metric: What the labels are chosen for; `accuracy` by default.
    """
    with flags.options("adapt") as options:
        result = raydal.adapt(
            source,
            target,
            family=family,
            seeds=seeds,
            features=features,
            encoder=encoder,
            group=group,
            target_labels=target_labels and [*map(Path, target_labels)],
            new_class=new_class,
            metric=metric,
            **options,
        )
    flags.show(result, source, target)


@app.command(sort_key=2.5)
def sample(
    run: str,
    target: str,
    /,
    *,
    rows: int,
    out: str,
    data_dir: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    json: bool = False,
) -> None:
    """Draw target rows for a person to label, to give to `adapt --target-labels`.

    Args:
        run: The folder of a run of `adapt`. It remembers the rows, and a second round draws others.
        target: The run's target.
        rows: How many to draw.
        out: A new .xlsx or .csv file.
        data_dir: Where named data sets are kept.
        encoding: The encoding of a text file, such as `cp1251`.
        separator: The separator of a text file, if it is not found by itself.
        json: Print the numbers of rows, the interval's width and the warnings as JSON.
    """
    result = raydal.sample(
        run, target, rows=rows, out=out, data_dir=data_dir, encoding=encoding, separator=separator
    )
    warnings = [each.model_dump() for each in result.warnings]
    summary = vars(result) | {"rows": len(result.rows), "warnings": warnings}
    Flags(json=json).report(summary, lambda show: show.sample(result, out))


@app.command(sort_key=2.7)
def align(a: str, b: str, /, *, pairs: str | None = None, flags: Flags = NO_FLAGS) -> None:
    """Find the linear map from one space of vectors to another, and say whether to believe it.

    Args:
        a: The vectors to map from: an array file or a table of numbers.
        b: Vectors of the space to map into, of any width. They need not be the same items.
        pairs: A table with the columns `a` and `b`: ids, or row numbers from 0, of the same items.
    """
    with flags.options("align") as options:
        result = raydal.align(a, b, pairs=pairs, **options)
    flags.show(result, a, b)


@app.command(sort_key=3)
def invariant(
    *data: str,
    critic: list[Literal["class", "joint", "marginal", "none"]] | None = None,
    labels: int | None = None,
    seeds: int | None = None,
    features: str | None = None,
    encoder: str | None = None,
    flags: Flags = NO_FLAGS,
) -> None:
    """Train one classifier for several domains, on features that do not tell them apart.

    Args:
        data: Two domains or more. A row without a label has an empty cell.
        critic: May be repeated: the first predicts, and the others are trained beside it. By
            default `class` and `none`.
        labels: Hide all but this many of each domain's labels, for experiments.
        seeds: Models for each critic; 1 by default.
        features: A pretrained model that embeds images or texts, such as `resnet18.a1_in1k`.
        encoder: `mlp`, `cnn`, `conv-large`, `resnet18`, or your own as `module:function`.
    """
    with flags.options("invariant") as options:
        result = raydal.invariant(
            *data,
            critic=critic,
            labels=labels,
            seeds=seeds,
            features=features,
            encoder=encoder,
            **options,
        )
    flags.show(result, *data)


@app.command(sort_key=4)
def tune(
    config: str,
    /,
    *,
    mlflow: str | None = None,
    tensorboard: str | None = None,
    flags: Flags = NO_FLAGS,
) -> None:
    """Search the settings of adapt, certify or invariant with Ray Tune, and no target labels.

    Args:
        config: A YAML file that names the job, its data and the settings to vary.
        mlflow: The address of an MLflow server, or a folder, to log the trials to.
        tensorboard: A folder to log them to, for TensorBoard.
    """
    with flags.options("tune") as options:
        result = raydal.tune(config, mlflow=mlflow, tensorboard=tensorboard, **options)
    flags.show(result, config)


@app.command(sort_key=5)
def benchmark(
    pairs: str,
    /,
    *,
    family: list[str] | None = None,
    repeats: int = 1,
    labels: list[int] | None = None,
    mlflow: str | None = None,
    tensorboard: str | None = None,
    flags: Flags = NO_FLAGS,
) -> None:
    """Run families on many pairs of domains, and compare them with an unadapted baseline.

    Args:
        pairs: A table with the columns `name`, `source` and `target`. Paths start at its folder.
        family: A family to run by itself: a built-in one, your own as `module:Name`, or `default`
            for those that `adapt` chooses. May be repeated.
        repeats: Runs of each family on each pair, with successive seeds; 1 by default.
        labels: Also run with so many target labels, drawn as by `sample`. May be repeated.
        mlflow: The address of an MLflow server, or a folder, to log the results to.
        tensorboard: A folder to log them to, for TensorBoard.
    """
    with flags.options("benchmark") as options:
        result = raydal.benchmark(
            pairs,
            family=family,
            repeats=repeats,
            labels=labels,
            mlflow=mlflow,
            tensorboard=tensorboard,
            **options,
        )
    flags.show(result, pairs)


@app.command(sort_key=6)
def predict(
    run: str,
    data: str,
    /,
    *,
    out: str,
    id: str | None = None,
    encoder: str | None = None,
    features: str | None = None,
    with_features: bool = False,
    mark_unfamiliar: bool = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    data_dir: str | None = None,
    categorical: list[str] | None = None,
    keep: list[str] | None = None,
    drop: list[str] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    json: bool = False,
) -> None:
    """Predict new rows with a finished run.

    Args:
        run: The folder of a run of `adapt` or `invariant`, or of a sweep of them. That of
            `align` maps the rows into its second space.
        data: Rows like those of the target of `adapt`, or of any domain of `invariant`.
        out: A .csv or .parquet file; for `align`, an .npy file. One that exists is replaced only if
            `predict` wrote it, and it has not changed since.
        id: The column of row names. By default, that of the target's table.
        encoder: The run's own `--encoder`, if it had one.
        features: The folder of the run's sentence model, if it is not where it was.
        with_features: Add the features of `invariant`, as the columns `z_0`, `z_1` and so on.
        mark_unfamiliar: Add the column `unfamiliar`, for rows unlike the target's of `adapt`.
        device: Where networks for images, pretrained models and `invariant`'s models run.
        data_dir: Where named data sets are kept.
        categorical: A column that the run took for categories. The run's types hold.
        keep: A column that the run learnt from.
        drop: A column that the run did not learn from.
        encoding: The encoding of a text file, such as `cp1251`.
        separator: The separator of a text file, if it is not found by itself.
        json: Print the number of rows, their drift and the warnings as JSON.
    """
    result = raydal.predict(
        run,
        data,
        out=out,
        id=id,
        encoder=encoder,
        with_features=with_features,
        mark_unfamiliar=mark_unfamiliar,
        device=device,
        data_dir=data_dir,
        categorical=categorical,
        keep=keep,
        drop=drop,
        encoding=encoding,
        separator=separator,
        features=features,
    )
    summary = {name: getattr(result, name) for name in ("rows", "drifted", "unfamiliar")}
    summary["warnings"] = [each.model_dump() for each in result.warnings]
    Flags(json=json).report(summary, lambda show: show.prediction(result, out))


@app.command(sort_key=7)
def assess(source_predictions: str, target_predictions: str, /, *, flags: Flags = NO_FLAGS) -> None:
    """Score models that were trained elsewhere, from their predictions, with no target labels.

    Args:
        source_predictions: A table of held-out source rows, with `label`, and for each model a
            column of predicted labels, or columns of probabilities called `MODEL:CLASS`.
        target_predictions: The same models' predictions for the target.
    """
    with flags.options("assess") as options:
        result = raydal.assess(source_predictions, target_predictions, **options)
    flags.show(result, source_predictions, target_predictions)


@app.command(sort_key=8)
def report(
    run: str, /, *, figures: str | None = None, format: Literal["pdf", "svg", "png"] = "pdf"
) -> None:
    """Write a finished run's report.html anew, with no training.

    Args:
        run: The run's folder.
        figures: A folder that gets each figure as a file of its own, for a paper.
        format: Of those files; `pdf` by default.
    """
    print(printable(raydal.report(run, figures=figures, format=format)))
