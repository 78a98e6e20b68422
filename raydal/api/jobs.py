"""The jobs as functions. Each command of the same name is a call to one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from raydal.api import options as shared
from raydal.api.options import Options
from raydal.api.results import Adaptation, Certificate, Demo
from raydal.data.domain import Roles
from raydal.data.named import data_folder
from raydal.data.readers import read, require_roles

if TYPE_CHECKING:
    from torch import Generator, Tensor


def certify(
    data: Any,
    *,
    dim: int | None = None,
    delta: float | None = None,
    restarts: int | None = None,
    mapper: "str | Callable[[Tensor, Tensor, Generator], Any] | None" = None,
    whiten: Literal["each", "once"] | None = None,
    group: Any = None,
    **options: Unpack[Options],
) -> Certificate:
    """Say whether at most one affine map can align another domain with this one.

    Args:
        data: A data set's name, a path, an array, a tensor, a data frame, or (rows, labels).
        dim: Principal components to keep. By default a rule chooses from the first split.
        delta: The most probability of a false certificate; 0.05 by default.
        restarts: Restarts of the mapper in each trial; 128 by default.
        mapper: "moments", "adversarial", "module:function", or a function from (a, b, generator)
            to the matrix T for which a · Tᵀ is distributed as b.
        whiten: "each" for a verdict, or "once" for Algorithm 1 as printed.
        group: The column that says which rows are related, or a value for each row.
    """
    shared.check(options)
    roles = Roles(
        options.get("label"), options.get("id"), group if isinstance(group, str) else None
    )
    domain = read(data, "the data", roles, data_folder(options.get("data_dir")))
    require_roles(roles, labelled=domain, identified=domain)
    if not isinstance(group, str | None):
        domain = domain.grouped(group)

    from raydal.jobs.certify.job import CertifyJob
    from raydal.jobs.certify.settings import PRESETS

    own = mapper if callable(mapper) else None
    named = _name(own) if own else mapper
    changes = shared.changes(
        options, dim=dim, delta=delta, restarts=restarts, mapper=named, whiten=whiten
    )
    augmented = changes.get("augment") not in (None, "none")
    job = CertifyJob(domain, shared.preset(PRESETS, options)(augmented).changed(changes), own)
    return Certificate._of(*shared.run({"": job}, options))


def _name(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def adapt(
    source: Any,
    target: Any,
    *,
    family: str | Sequence[str] | None = None,
    seeds: int | None = None,
    **options: Unpack[Options],
) -> Adaptation:
    """Label the target's rows, and give a floor under their accuracy that uses no target labels.

    Args:
        source: Labelled rows: a data set's name, a path, a data frame, or (rows, labels).
        target: The same, or rows alone. Its labels serve the `oracle_` figures and nothing else.
        family: One or more of "map", "cnn", "orthogonal" and "mlp". By default, all that fit.
        seeds: Members a family. By default 16, and 8 bootstrap resamples for "map".
    """
    shared.check(options)
    roles, folder = (
        Roles(options.get("label"), options.get("id")),
        data_folder(options.get("data_dir")),
    )
    source, target = (
        read(source, "the source", roles, folder),
        read(target, "the target", roles, folder),
    )
    require_roles(roles, labelled=source, identified=target)

    from raydal.jobs.adapt.job import AdaptJob
    from raydal.jobs.adapt.settings import PRESETS

    settings = shared.preset(PRESETS, options)(source.name, target.name)
    settings = settings.changed(shared.changes(options, seeds=seeds))
    job = AdaptJob(source, target, settings, [family] if isinstance(family, str) else family or [])
    return Adaptation._of(*shared.run({"": job}, options))


def demo(**options: Unpack[Options]) -> Demo:
    """Adapt and certify on the digits that ship with scikit-learn, offline.

    Settings start with "adapt." or "certify.", and so are the two runs' folders under `out` named.
    """
    shared.check(options)

    from raydal.jobs.demo import PRESETS, demo_jobs

    seed = options.get("seed")
    seeds = {"adapt.seed": seed, "certify.seed": seed}
    changes = shared.changes({"settings": options.get("settings")}, **seeds)
    jobs = demo_jobs(shared.preset(PRESETS, options)().changed(changes))
    adaptation, certificate = shared.run(jobs, options)
    return Demo(Adaptation._of(adaptation), Certificate._of(certificate))
