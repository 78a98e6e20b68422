"""The jobs as functions. Each command of the same name is a call to one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, Unpack

from raydal.api import options as shared
from raydal.api.options import Options
from raydal.api.results import (
    Adaptation,
    Assessment,
    Certificate,
    Demo,
    Invariance,
)
from raydal.data.frames import has_own_index
from raydal.data.inputs import Inputs
from raydal.data.prediction_tables import read_prediction_tables
from raydal.data.readers import read, read_domains, read_pair
from raydal.data.target_labels import read_target_labels
from raydal.errors import InputError
from raydal.jobs.user_code import split_function
from raydal.runs.summaries import Metric

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from raydal.nn.networks import MakeEncoder


def certify(
    data: object,
    *,
    dim: int | None = None,
    delta: float | None = None,
    restarts: int | None = None,
    mapper: "str | Callable[[Tensor, Tensor, Generator], object] | None" = None,
    whiten: Literal["each", "once"] | None = None,
    group: object = None,
    **options: Unpack[Options],
) -> Certificate:
    """Say whether at most one affine map can align another domain with this one.

    Args:
        data: A data set's name, a path, an array, a tensor, a data frame, or (rows, labels).
        dim: Principal components to keep. By default a rule chooses from the first split. Past
            128, they serve the `label_bound` alone.
        delta: The most probability of a false certificate; 0.05 by default.
        restarts: Restarts of the mapper in each trial; 128 by default.
        mapper: "moments", "adversarial", "module:function", or a function from (a, b, generator)
            to the matrix T for which a · Tᵀ is distributed as b.
        whiten: "each" for a verdict, or "once" for Algorithm 1 as printed.
        group: The column that says which rows are related, or a value for each row.
        options: Those of every job, as `Options` lists them.

    Returns:
        The `verdict` with its `reason`, the bounds, with labels the `label_bound`, and any `rival`
        map.

    Examples:
        >>> raydal.certify(X_source, workers=0).verdict
        'identifiable'
    """
    shared.check(options)
    request = shared.request(options, group if isinstance(group, str) else None)
    with shared.loaded(options, partial(read, data, "the data", request)) as domain:
        if not isinstance(group, str | None):
            domain = domain.grouped(group)

        from raydal.certify.job import CertifyJob
        from raydal.certify.settings import PRESETS

        own, named = split_function(mapper, "mapper")
        changes = shared.changes(
            options, dim=dim, delta=delta, restarts=restarts, mapper=named, whiten=whiten
        )
        augmented = changes.get("augment") not in (None, "none")
        job = CertifyJob(domain, shared.preset(PRESETS, options)(augmented).changed(changes), own)
        return Certificate._of(*shared.run({"": job}, options, request.inputs))


def adapt(
    source: object,
    target: object,
    *,
    family: object = None,
    seeds: int | None = None,
    features: str | None = None,
    encoder: "str | MakeEncoder | None" = None,
    group: str | int | tuple[object, object] | None = None,
    target_labels: object = None,
    new_class: object = None,
    metric: Metric | None = None,
    **options: Unpack[Options],
) -> Adaptation:
    """Label the target's rows, and give a floor under their accuracy that uses no target labels.

    Args:
        source: Labelled rows: a data set's name, a path, a data frame, or (rows, labels).
        target: The same, or rows alone. Its labels serve the `oracle_` figures and nothing else.
        family: One or a list of: a built-in family's name, a scikit-learn or SKADA classifier, an
            object with a `name` and `fit(source, labels, target, seed)`, or "module:Name" of one.
            By default, the built-in families that suit the data.
        seeds: Members per family. By default 1, 5, 8 or 16, by the family.
        features: For images: "pixels", or the name of a pretrained timm model that embeds them.
            For a table's text columns: the name or folder of a sentence-transformers model.
        encoder: "module:function", or a function from a row's shape to a fresh `nn.Module`. It
            adds the family "own".
        group: The column that says which rows belong together, such as a patient's. For arrays, a
            pair: the source's groups and the target's, with a value for each row.
        target_labels: Labels to learn from: one or a list of tables with `id` and `label`, such as
            `sample` gives; a mapping from ids to labels; or a label or None for each target row.
            They are added to any that the run in `out` has already been given.
        new_class: One or a list of target labels that are classes of their own, though they are
            spelled nearly like another.
        metric: What the labels are chosen for: "accuracy", the default, or "balanced-accuracy".
        options: Those of every job, as `Options` lists them.

    Returns:
        The `predictions`, with their `accuracy_floor`, its `trust`, and the `accuracy_estimate`.
        With `target_labels`, also the `accuracy_interval`.

    Examples:
        >>> result = raydal.adapt((X_source, y_source), X_target, workers=0)
        >>> result.predictions.column_names
        ['id', 'label', 'confidence', 'p_0', 'p_1', 'p_2']
    """
    shared.check(options)
    if not (isinstance(group, str | int | None) or (isinstance(group, tuple) and len(group) == 2)):
        raise InputError("group must be a column's name, or a pair: (source's, target's groups)")
    request = shared.request(options, None if isinstance(group, tuple | None) else str(group))
    with shared.loaded(options, partial(read_pair, source, target, request)) as pair:
        if isinstance(group, tuple):
            pair = pair[0].grouped(group[0]), pair[1].grouped(group[1])
        if new_class is not None and target_labels is None:
            raise InputError("--new-class names a class of the target labels: give those too")
        classes = [*map(str, [*pair[0].classes().to_pylist(), *shared.as_list(new_class)])]
        labels = partial(read_target_labels, target_labels, pair[1], classes, request)
        if isinstance(target_labels, Mapping) and pair[1].ids is None and has_own_index(target):
            pair = pair[0], pair[1].noted("labels go by the rows' places from 0, not by its index")

        from raydal.families.settings import PRESETS
        from raydal.jobs.adapt.job import AdaptJob

        own, named = split_function(encoder, "encoder")
        settings = shared.preset(PRESETS, options)(*(domain.name for domain in pair))
        settings = settings.changed(
            shared.changes(options, seeds=seeds, features=features, encoder=named, metric=metric)
        )
        folder_of = partial(shared.folder, options)
        job = AdaptJob(*pair, settings, shared.as_list(family), own, labels, folder_of)
        del pair, labels  # The job keeps a sample.
        return Adaptation._of(
            *shared.run({"": job}, options, request.inputs, on_cpus=job.classical)
        )


def invariant(
    *domains: object,
    critic: str | Sequence[str] | None = None,
    labels: int | None = None,
    seeds: int | None = None,
    features: str | None = None,
    encoder: "str | MakeEncoder | None" = None,
    **options: Unpack[Options],
) -> Invariance:
    """Train one classifier for partly labelled domains, on features that do not tell them apart.

    Args:
        domains: Two or more, each in any form that `adapt` takes. Or one list of them, or a
            mapping from their names to them. A missing label is None or NaN.
        critic: One or more of "class", "joint", "marginal" and "none". The first predicts, and the
            others are trained beside it. By default "class" and "none".
        labels: Hide all but this many of each domain's labels, for experiments.
        seeds: Models for each critic; 1 by default.
        features: A pretrained timm or sentence model, whose embeddings replace images or texts.
        encoder: "mlp", "cnn", "conv-large", "resnet18", "module:function", or a function from a
            row's shape to a fresh `nn.Module`.
        options: Those of every job, as `Options` lists them.

    Returns:
        Each domain's `accuracy`, the distances between the domains, and the `predictions`.

    Examples:
        >>> sites = {"north": (X_source, y_source), "south": X_target}
        >>> list(raydal.invariant(sites, workers=0).accuracy)
        ['north', 'south']
    """
    shared.check(options)
    given = domains[0] if len(domains) == 1 and isinstance(domains[0], list | Mapping) else domains
    if len(given) < 2:
        raise InputError(f"invariant needs two domains or more, not {len(given)}")
    request = shared.request(options)
    with shared.loaded(options, partial(read_domains, given, request)) as found:
        from raydal.invariant.job import InvariantJob
        from raydal.invariant.settings import PRESETS, resolved

        own, named = split_function(encoder, "encoder")
        critics = [critic] if isinstance(critic, str) else list(critic or [])
        chosen = {"critic.kind": critics[0]} if critics else {}
        flags = {"labels": labels, "seeds": seeds, "features": features, "encoder": named}
        changes = shared.changes(options, **flags, **chosen)
        preset, names = shared.preset(PRESETS, options), [each.name for each in found]
        settings = resolved(preset, names, found[0].images, changes)
        job = InvariantJob(found, settings, critics or ["none"], own)
        return Invariance._of(*shared.run({"": job}, options, request.inputs))


def assess(
    source_predictions: object, target_predictions: object, **options: Unpack[Options]
) -> Assessment:
    """Give WOMP, a floor and the other label-free scores for models that were trained elsewhere.

    It starts no Ray unless `workers` or `address` is given.

    Args:
        source_predictions: A table, or its path, of held-out source rows: their labels, and each
            model's predicted labels or class probabilities.
        target_predictions: The same models' for the target. Labels serve `oracle_` figures alone.
        options: Those of every job, as `Options` lists them.

    Returns:
        The scores of all `models`, and the best one as the `predictor`.

    Examples:
        >>> result = raydal.assess("source_predictions.csv", "target_predictions.csv")
        >>> [model.name for model in result.models]
        ['forest', 'net']
    """
    shared.check(options)
    shared.refuse(options, "assess reads predictions, not features", ["categorical", "keep"])
    request = shared.request(options)
    source, target = read_prediction_tables(source_predictions, target_predictions, request)

    from raydal.jobs.assess import PRESETS, AssessJob

    job = AssessJob(
        source, target, shared.preset(PRESETS, options)().changed(shared.changes(options))
    )
    if options.get("workers") is None and not options.get("address"):
        options["workers"] = 0
    return Assessment._of(*shared.run({"": job}, options, request.inputs))


def demo(**options: Unpack[Options]) -> Demo:
    """Adapt and certify on the digits that ship with scikit-learn, offline.

    Args:
        options: Those of every job. Settings start with "adapt." or "certify.", and the runs'
            folders under `out` are "adapt", "certify" and "certify-mirrored".

    Returns:
        The `adaptation` and the `certificate` as a pair, with the mirrored digits' as `symmetric`.

    Examples:
        >>> raydal.demo(workers=0).adaptation.target
        'rotated digits'
    """
    shared.check(options)
    shared.refuse(options, "demo reads no table")

    from raydal.jobs.demo import PRESETS, demo_jobs

    seed = options.get("seed")
    seeds = {"adapt.seed": seed, "certify.seed": seed}
    changes = shared.changes({"settings": options.get("settings")}, **seeds)
    jobs = demo_jobs(shared.preset(PRESETS, options)().changed(changes))
    adaptation, certificate, symmetric = shared.run(jobs, options, Inputs())
    found = Demo(Adaptation._of(adaptation), Certificate._of(certificate))
    found.symmetric = Certificate._of(symmetric)
    return found
