"""The jobs as functions. Each command is made from the signature and docstring of one of them.

A function imports what it needs when it is called, so that `raydal --help` comes at once.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Unpack

import raydal
from raydal.api.options import (
    READING,
    AnyPath,
    Columns,
    Data,
    Every,
    Files,
    Flag,
    Folder,
    Function,
    MetricOptions,
    Options,
    Several,
    TaskName,
    as_list,
    changes,
    check,
    metric_changes,
    refuse,
)
from raydal.errors import InputError
from raydal.packages import TRAINING, needs
from raydal.user_code import imported, split_function

_Critics = Annotated[
    str | Sequence[str] | None, Flag(list[Literal["class", "joint", "marginal", "none"]])
]


@needs(*TRAINING)
def demo(**options: Unpack[Options]) -> "raydal.api.results.Demo":
    """Try `adapt` and `certify` on scikit-learn's digits. It needs no download.

    Args:
        options: Those of every job. Settings start with "adapt." or "certify.", and the runs'
            folders under `out` are "adapt", "certify" and "certify-mirrored".

    Returns:
        The `adaptation`, the `certificate`, and as `symmetric` that of the mirrored digits.

    Examples:
        >>> raydal.demo(workers=0).adaptation.target
        'rotated digits'
    """
    from raydal.api import running
    from raydal.api.demo import PRESETS, demo_jobs
    from raydal.api.results import Adaptation, Certificate, Demo

    check(options)
    refuse(options, "demo reads no table")
    seeds = dict.fromkeys(["adapt.seed", "certify.seed"], options.get("seed"))
    changed = changes({"settings": options.get("settings")}, **seeds)
    jobs = demo_jobs(running.preset(PRESETS, options)().changed(changed))
    adaptation, certificate, symmetric = running.run(jobs, options, [])
    return Demo(
        Adaptation._of(adaptation), Certificate._of(certificate), Certificate._of(symmetric)
    )


@needs(*TRAINING)
def certify(
    data: Data,
    *,
    dim: int | None = None,
    delta: float | None = None,
    restarts: int | None = None,
    mapper: Function = None,
    whiten: Literal["each", "once"] | None = None,
    group: Data = None,
    **options: Unpack[Options],
) -> "raydal.Certificate":
    """Test whether a rotation or other linear change of these data could be undone without labels.

    It considers linear transformations with an offset. If several fit equally well, a method that
    has no target labels may pick one that swaps the classes.

    Args:
        data: A table, an array file, a folder of images, or a name such as `mnist`. In Python, also
            an array, a tensor, a data frame, or (rows, labels).
        dim: The number of principal components to test. By default it is chosen from the number of
            rows. The verdict covers at most 128; more are used only for the label bound.
        delta: The largest acceptable probability of a false certificate; 0.05 by default.
        restarts: How many random starts the search for the hidden rotation gets in each trial; 128
            by default.
        mapper: How to search for the hidden rotation: `moments` (the default), `adversarial`, or
            your own function as `module:function`. In Python, also a function from (a, b,
            generator) to the T for which a · Tᵀ is distributed as b.
        whiten: `each` (the default) whitens each split of the rows separately, which a verdict
            needs. `once` whitens them together, as in Algorithm 1 of Gulrajani and Hashimoto
            (2022), and gives only bounds.
        group: The column that says which rows are related. They stay in one split. In Python, also
            a value for each row.
        options: Those of every job, as `Options` lists them.

    Returns:
        The `verdict` with its `reason`, the bounds, with labels the `label_bound`, and any `rival`
        map.

    Examples:
        >>> raydal.certify(X_source, workers=0).verdict
        'identifiable'
    """
    from raydal.api import running
    from raydal.data.readers import read

    check(options)
    request = running.request(options, group=group if isinstance(group, str) else None)
    with running.loaded(
        options, partial(read, data, "the data", request), "raydal.certification.job"
    ) as rows:
        from raydal.certification.job import CertifyJob
        from raydal.certification.settings import PRESETS

        if not isinstance(group, str | None):
            rows = rows.grouped(group)
        own, named = split_function(mapper, "mapper")
        changed = changes(
            options, dim=dim, delta=delta, restarts=restarts, mapper=named, whiten=whiten
        )
        augmented = changed.get("augment") not in (None, "none")
        job = CertifyJob(rows, running.preset(PRESETS, options)(augmented).changed(changed), own)
        return raydal.Certificate._of(*running.run({"": job}, options, request.inputs.paths))


@needs(*TRAINING)
def adapt(
    source: Data,
    target: Data = None,
    *,
    domain: str | None = None,
    time: str | None = None,
    every: Every | None = None,
    family: Several = None,
    seeds: int | None = None,
    features: str | None = None,
    encoder: Function = None,
    group: Annotated[str | int | tuple[object, object] | None, Flag(str)] = None,
    target_labels: Files = None,
    new_class: Several = None,
    **options: Unpack[MetricOptions],
) -> "raydal.Adaptation":
    """Train on labelled rows, predict a target that differs from them, and estimate the error.

    Args:
        source: Labelled rows: a table, an array file, class folders, or a name such as `mnist`. In
            Python, also a data frame, or (rows, labels).
        target: The rows to predict. If they have labels, those are used only to check the result.
            Leave it out to predict the unlabelled domains or periods of the source table.
        domain: The column that names each row's site, person or device. Each labelled domain is
            held out in turn, to choose the training method and to find how wide the accuracy's
            range must be. The column is not used as a feature.
        time: The column of dates, or of periods that sort in order. Each period is predicted from
            earlier ones only. The column is not used as a feature.
        every: The length of the periods into which `time` is cut. By default, the shortest that has
            enough rows.
        family: A training method, such as `forest`, or your own as `module:Name`. By default,
            raydal combines those that suit the data. In Python, also a scikit-learn or SKADA
            classifier, or an object with a `name` and `fit(source, labels, target, seed)`, or a
            list of any of these.
        seeds: How many models to train of each family. You rarely need this: each family has
            its own default.
        features: For images: `pixels` (the default), or a timm model such as `resnet18.a1_in1k`.
            For text columns: a sentence model such as `sentence-transformers/all-MiniLM-L6-v2`.
        encoder: For images, a pretrained model to fine-tune: timm's `resnet18.tv_in1k`, for
            example, or `torchvision/resnet18`. Or your own network as `module:function`, which is
            then trained beside the usual models. In Python, also a function from a row's shape to a
            fresh `nn.Module`.
        group: The column that says which rows belong together, such as a patient's visits. They
            stay in one fold, and count as one observation in the accuracy floor. In Python, also a
            pair: the source's groups and the target's, with a value for each row.
        target_labels: A table with the columns `id` and `label` for some target rows, such as a
            filled-in file from `raydal sample`. The labels measure and improve the model, and are
            added to any that the run already has. In Python, also a list of tables, a mapping from
            ids to labels, or a label or None for each target row.
        new_class: A target label to accept as a new class, although it looks like a misspelling of
            another. In Python, also a list of them.
        options: The metric's and those of every job, as `MetricOptions` lists them.

    Returns:
        The `predictions`, with their `accuracy_estimate`, its `estimate_range`, and its `basis`.
        With `target_labels`, also the `accuracy_interval`.

    Examples:
        >>> result = raydal.adapt((X_source, y_source), X_target, workers=0)
        >>> result.predictions.column_names
        ['id', 'label', 'confidence', 'p_0', 'p_1', 'p_2']
    """
    from raydal.api import running
    from raydal.data.frames import has_own_index
    from raydal.data.readers import read_pair

    check(options, MetricOptions)
    if not (isinstance(group, str | int | None) or (isinstance(group, tuple) and len(group) == 2)):
        raise InputError("group must be a column's name, or a pair: (source's, target's groups)")
    if new_class is not None and target_labels is None:
        raise InputError("--new-class names a class of the target labels: give those too")
    if target is None and isinstance(group, tuple):
        raise InputError("without a target, group must be a column's name")
    asked = [imported(each, "family") for each in as_list(family)]
    roles = {
        "domain": domain,
        "time": time,
        "every": every,
        "task": options.get("task"),
        "keeps_frames": any(hasattr(each, "steps") for each in asked),
    }
    request = running.request(options, group=None if isinstance(group, tuple) else group, **roles)
    imports = ["raydal.adaptation.job", "torch" if asked or encoder or features else "lightgbm"]
    with running.loaded(options, partial(read_pair, source, target, request), *imports) as pair:
        from raydal.adaptation.job import AdaptJob
        from raydal.families.settings import PRESETS

        if isinstance(group, tuple):
            pair = pair[0].grouped(group[0]), pair[1].grouped(group[1])
        if isinstance(target_labels, Mapping) and pair[1].ids is None and has_own_index(target):
            pair = pair[0], pair[1].noted("labels go by the rows' places from 0, not by its index")
        own, named = split_function(encoder, "encoder")
        changed = changes(
            options, seeds=seeds, features=features, encoder=named, **metric_changes(options)
        )
        settings = running.preset(PRESETS, options)(pair[0].name, pair[1].name).changed(changed)
        job = AdaptJob(
            *pair,
            settings,
            asked,
            own,
            target_labels=target_labels,
            new_classes=as_list(new_class),
            request=request,
            folder_of=partial(running.folder, options),
        )
        del pair  # The job keeps a sample.
        runs = running.run({"": job}, options, request.inputs.paths, on_cpus=job.classical)
        return raydal.Adaptation._of(*runs)


@needs(*TRAINING)
def align(
    a: Data, b: Data, *, pairs: Data = None, **options: Unpack[Options]
) -> "raydal.Alignment":
    """Find a linear map from one embedding space to another, and test how reliable it is.

    Args:
        a: The vectors to map from: an array file or a table of numbers. In Python, also an array, a
            tensor or a data frame.
        b: Vectors of the space to map into. They may have another dimension, and need not be of the
            same items.
        pairs: Items that are in both spaces: a table whose columns `a` and `b` hold their ids, or
            their row numbers from 0. In Python, also a sequence of pairs.
        options: Those of every job, as `Options` lists them.

    Returns:
        The `verdict` with its `reason`. Call it on rows like `a`'s to map them.

    Examples:
        >>> result = raydal.align(X_source, X_source[:, ::-1], workers=0)
        >>> result.verdict, result(X_source[:3]).shape
        ('aligned', (3, 4))
    """
    from raydal.alignment.inputs import read_row_pairs
    from raydal.api import running
    from raydal.data.readers import read_unrelated

    check(options)
    refuse(options, "align reads numbers", ["categorical"])
    request = running.request(options)
    read = partial(read_unrelated, {"A": a, "B": b}, request)
    with running.loaded(options, read, "raydal.alignment.job") as (first, second):
        known = None if pairs is None else read_row_pairs(pairs, first, second, request)
        from raydal.alignment.job import PRESETS, AlignJob

        job = AlignJob(
            first, second, known, running.preset(PRESETS, options)().changed(changes(options))
        )
        return raydal.Alignment._of(*running.run({"": job}, options, request.inputs.paths))


@needs(*TRAINING)
def invariant(
    *domains: Data,
    domain: str | None = None,
    group: str | None = None,
    critic: _Critics = None,
    labels: int | None = None,
    seeds: int | None = None,
    features: str | None = None,
    encoder: Function = None,
    **options: Unpack[Options],
) -> "raydal.Invariance":
    """Train one classifier for several domains, on features that do not tell them apart.

    Args:
        domains: Two domains or more, or one table with a `domain` column. A row without a label has
            an empty cell. In Python, any form that `adapt` takes, or one list of them, or a mapping
            from their names to them. A missing label is then None or NaN.
        domain: The column that names each row's domain, such as its site. It is not used as a
            feature.
        group: The column that says which rows belong together, such as a patient's. They are held
            out together, in all domains.
        critic: What to align between the domains: `class` (each class with itself), `joint`
            (features and labels together), `marginal` (features only) or `none`. The first one
            makes the predictions, and any others are trained for comparison. By default `class` and
            `none`. In Python, one name or a list of them.
        labels: Hide all but this many of each domain's labels, for experiments.
        seeds: How many models to train for each critic; 1 by default.
        features: A pretrained model that embeds images or texts, such as `resnet18.a1_in1k`.
        encoder: The network that computes the features: `mlp`, `cnn`, `conv-large`, `resnet18`, or
            your own as `module:function`. In Python, also a function from a row's shape to a fresh
            `nn.Module`.
        options: Those of every job, as `Options` lists them.

    Returns:
        Each domain's `accuracy`, the distances between the domains, and the `predictions`.

    Examples:
        >>> sites = {"north": (X_source, y_source), "south": X_target}
        >>> list(raydal.invariant(sites, workers=0).accuracy)
        ['north', 'south']
    """
    from raydal.api import running
    from raydal.data.readers import read_domains

    check(options)
    given = domains[0] if len(domains) == 1 and isinstance(domains[0], list | Mapping) else domains
    too_few = "invariant needs two domains or more, not {}".format
    if len(given) < 2 and domain is None:
        raise InputError(too_few(len(given)))
    request = running.request(options, domain=domain, group=group)
    with running.loaded(
        options, partial(read_domains, given, request), "raydal.invariance.job"
    ) as found:
        from raydal.invariance.job import InvariantJob
        from raydal.invariance.settings import PRESETS, resolved

        if len(found) < 2:
            raise InputError(f'{too_few(1)}: the column "{domain}" has one value')
        own, named = split_function(encoder, "encoder")
        critics = [critic] if isinstance(critic, str) else list(critic or [])
        chosen = {"critic.kind": critics[0]} if critics else {}
        changed = changes(
            options, labels=labels, seeds=seeds, features=features, encoder=named, **chosen
        )
        preset, names = running.preset(PRESETS, options), [each.name for each in found]
        job = InvariantJob(
            found, resolved(preset, names, found[0].images, changed), critics or ["none"], own
        )
        return raydal.Invariance._of(*running.run({"": job}, options, request.inputs.paths))


@needs(*TRAINING)
def assess(
    source_predictions: Data,
    target_predictions: Data = None,
    *,
    score: Columns = None,
    model: Function = None,
    domain: str | None = None,
    time: str | None = None,
    every: Every | None = None,
    target_labels: Files = None,
    fail_below: float | None = None,
    **options: Unpack[MetricOptions],
) -> "raydal.Assessment":
    """Estimate how well your own model performs on rows whose labels have not arrived yet.

    It runs without Ray unless `workers` or `address` is given.

    Args:
        source_predictions: A log of the model's scores, with a `label` in the rows where it is
            known. If you give two tables, this one holds labelled rows that the model was not
            trained on.
        target_predictions: The rows to assess, if they are not in the first table. If both tables
            hold the predictions of several models, one column for each, and you name no `score`,
            raydal compares those models. It picks the one with the lowest bound on its error.
        score: The column of the model's scores for the positive class, or of its predicted classes
            or numbers. For several classes, one column for each, such as `p_cat`.
        model: A fitted estimator or pipeline as `module:name`, which scores the rows in place of
            `score`. In Python, also the object. The reference may then be (rows, labels).
        domain: The column that names each row's site.
        time: The column of dates, or of periods that sort in order.
        every: The length of the periods into which `time` is cut. By default, the shortest that has
            enough rows.
        target_labels: A table of `id` and `label`, with labels that have come later. In Python,
            also any form that `adapt` takes.
        fail_below: Exit with status 3 if the estimated metric of a domain or period is worse than
            this. For an error or a loss, worse means higher. In Python, the result's `below_limit`
            names those.
        options: The metric's and those of every job, as `MetricOptions` lists them.

    Returns:
        The `metric_estimate` with its `metric_range`, and each of the `domains` with its `alert`.
        For several models, the scores of all `models`, and the best one as the `predictor`.

    Examples:
        >>> result = raydal.assess("source_predictions.csv", "target_predictions.csv")
        >>> [model.name for model in result.models]
        ['forest', 'net']
    """
    from raydal.api import running
    from raydal.assessment.job import PRESETS, AssessJob
    from raydal.assessment.log import read_log
    from raydal.assessment.monitoring import MonitorJob
    from raydal.assessment.tables import read_prediction_tables
    from raydal.machine import data_folder

    check(options, MetricOptions)
    request = running.request(
        options, domain=domain, time=time, every=every, task=options.get("task")
    )
    changed = changes(options, fail_below=fail_below, **metric_changes(options))
    settings = running.preset(PRESETS, options)().changed(changed)
    tables = [each for each in (source_predictions, target_predictions) if each is not None]
    job: AssessJob | MonitorJob
    if len(tables) == 2 and all(
        each is None for each in (score, model, domain, time, target_labels)
    ):
        if request.task == "regression":
            raise InputError(
                "for numbers, name the column of each model's predictions with --score"
            )
        refuse(options, "assess reads predictions, not features", ["categorical", "keep"])
        job = AssessJob(*read_prediction_tables(tables[0], tables[1], request), settings)
    else:
        fitted, scores = imported(model, "model"), [str(each) for each in as_list(score)]
        folder = data_folder(options.get("data_dir"))
        log = read_log(tables, scores, fitted, target_labels, settings, request, folder)
        job = MonitorJob(log, settings, partial(running.folder, options))
    if options.get("workers") is None and not options.get("address"):
        options["workers"] = 0
    return raydal.Assessment._of(*running.run({"": job}, options, request.inputs.paths))


@needs(*TRAINING, "ray", "yaml")
def tune(
    config: Annotated[AnyPath | Mapping[str, Any], Flag(str)],
    *,
    domain: str | None = None,
    time: str | None = None,
    every: Every | None = None,
    mlflow: Folder = None,
    tensorboard: Folder = None,
    **options: Unpack[Options],
) -> "raydal.Tuning":
    """Tune the settings of `adapt`, `certify` or `invariant` with Ray Tune, without target labels.

    Args:
        config: A YAML file that names the job, its data and the settings to vary. In Python, also a
            mapping with the same keys, whose `data` may be in memory.
        domain: The column of domains, for `adapt` or `invariant`. It overrides the config's.
        time: The column of dates or periods, for `adapt`. With a column of domains or periods, its
            trials are scored on the held-out ones.
        every: The length of the periods into which `time` is cut.
        mlflow: The address of an MLflow server, or a folder, to log each trial to as it is scored.
            With `auto` or no value, the address in `MLFLOW_TRACKING_URI`.
        tensorboard: A folder in which to log each trial for TensorBoard.
        options: Those of every job, which override the config.

    Returns:
        The `best` settings, all `trials`, and each one's `run`.

    Examples:
        >>> config = {"job": "certify", "data": [X_source], "space": {"moments.steps": [5, 30]}}
        >>> len(raydal.tune(config, workers=0).trials)
        2
    """
    from raydal.api import running
    from raydal.sweeps.config import read_config
    from raydal.sweeps.tracking import Tracking

    check(options)
    tracking, (given, home) = Tracking(mlflow, tensorboard), read_config(config)
    from raydal.sweeps.plan import Plan
    from raydal.sweeps.tunable import TUNABLE_JOBS
    from raydal.sweeps.tune import Sweep

    in_config = given.model_dump(include={"preset", "data_dir", *READING}, exclude_none=True)
    merged: Any = in_config | {key: value for key, value in options.items() if value is not None}
    kind, changed = TUNABLE_JOBS[given.job], given.settings | changes(merged)
    own, name = split_function(changed.get(kind.ROLE), kind.ROLE)
    changed |= {kind.ROLE: name} if own else {}
    roles = {
        "domain": domain or given.domain,
        "time": time or given.time,
        "every": every or given.every,
    }
    task = given.task if given.job == "adapt" else "classification"
    request = running.request(merged, group=given.group, task=task, **roles)
    with running.loaded(
        merged, partial(kind.read, given.data, request), "raydal.sweeps.plan"
    ) as domains:
        settings = kind.preset(merged.get("preset", "quick"), domains, changed)
        tunable = kind(domains, settings, given.family, {name: own} if own and name else {})
        sweep = Sweep(given, Plan.of(given.model_copy(update={"settings": changed}), tunable, home))
        return raydal.Tuning._in(*running.run_sweep(sweep, merged, request.inputs.paths, tracking))


@needs(*TRAINING)
def benchmark(
    pairs: Data,
    *more: Data,
    domain: str | None = None,
    time: str | None = None,
    every: Every | None = None,
    task: TaskName | None = None,
    family: Several = None,
    repeats: int = 1,
    labels: Annotated[int | Sequence[int] | None, Flag(list[int])] = None,
    mlflow: Folder = None,
    tensorboard: Folder = None,
    **options: Unpack[Options],
) -> "raydal.Benchmark":
    """Run `adapt` on many pairs of domains, and compare its methods with an unadapted baseline.

    Args:
        pairs: A table that lists what to run. If it has only data sets, in the column `name`, all
            pairs of each set's domains are run. If it also has the columns `source` and `target`,
            each row is one pair: two files, or two domains of a data set that the `sets.csv` in the
            same folder lists. Without `source`, each target is predicted from all other domains of
            its set, or from all earlier periods. Paths are relative to the table's folder. The
            names `pacs`, `office-31`, `office-home`, `visda` and `domainnet-10` stand for all pairs
            of those image sets. In Python, also a mapping from names to (source, target), as
            `adapt` takes them, or several lists' paths in a list.
        more: More such tables. Their pairs are run and summarised together with the first one's.
        domain: The column that names each row's domain, as for `adapt`. In a data set's table it is
            `domain` by default.
        time: The column of dates or periods, as for `adapt`.
        every: The length of the periods into which `time` is cut.
        task: Whether the labels are classes or numbers. If the list gives each data set's task,
            only the sets of this task are run.
        family: A family to run by itself: a built-in one, your own as `module:Name`, or `default`
            for those that `adapt` chooses. In Python, one or a list of what `adapt` takes.
        repeats: Runs of each family on each pair, with successive seeds; 1 by default.
        labels: Also run with this many target labels, drawn as `sample` draws them. In Python, also
            a list.
        mlflow: Where to log each result as it comes, as for `tune`.
        tensorboard: A folder in which to log each result for TensorBoard.
        options: Those of every job, as `Options` lists them.

    Returns:
        The `results`, also as a `table`, and each one's `run`.

    Examples:
        >>> pairs = {"shifted": ((X_source, y_source), X_target)}
        >>> raydal.benchmark(pairs, family=["default", "logistic"], workers=0).table.num_rows
        2
    """
    from raydal.api import running
    from raydal.sweeps.pairs import read_pairs
    from raydal.sweeps.tracking import Tracking

    check(options)
    tracking = Tracking(mlflow, tensorboard)
    request = running.request(options, domain=domain, time=time, every=every, task=task)
    read = partial(read_pairs, (pairs, *more), request)
    with running.loaded(options, read, "raydal.sweeps.benchmark") as found:
        from raydal.families.settings import PRESETS
        from raydal.sweeps.benchmark import BenchmarkJob

        preset, changed = running.preset(PRESETS, options), changes(options)
        job = BenchmarkJob(
            found.pairs,
            lambda pair: preset(pair.source.name, pair.target.name).changed(changed),
            as_list(family),
            repeats,
            [labels] if isinstance(labels, int) else labels or (),
            found.notes,
        )
        inputs = request.inputs.paths
        return raydal.Benchmark._in(*running.run_sweep(job, options, inputs, tracking))
