"""Say which package to install when a job needs one that is missing.

The serving install leaves out most of raydal's dependencies, and any install may lack an extra.
A job checks with `require` for all that it may need later, so that no training is lost.
`explaining` gives the same message for an import that only some inputs reach, such as openpyxl's
for a workbook. The decorator `needs` does both.
"""

import contextlib
import functools
import importlib.util
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, ParamSpec, TypeVar

from raydal.errors import MissingPackageError

P = ParamSpec("P")
R = TypeVar("R")


class Package(NamedTuple):
    """A package that the serving install lacks."""

    name: str
    """The name by which pip knows it."""
    use: str
    """What raydal uses it for."""


PACKAGES = {
    "alembic": Package("alembic", "MLflow's database"),
    "jinja2": Package("jinja2", "reports"),
    "lightgbm": Package("lightgbm", "training boosted trees"),
    "matplotlib": Package("matplotlib", "reports"),
    "mlflow": Package("mlflow-skinny", "logging to MLflow"),
    "openpyxl": Package("openpyxl", "Excel workbooks"),
    "optuna": Package("optuna", "Optuna's search"),
    "ot": Package("pot", "optimal transport"),
    "pandas": Package("pandas", "data frames"),
    "PIL": Package("pillow", "image files"),
    "pooch": Package("pooch", "downloading data sets"),
    "ray": Package("ray", "workers and sweeps"),
    "scipy": Package("scipy", "statistics, and sparse or MATLAB files"),
    "sentence_transformers": Package("sentence-transformers", "sentence models"),
    "sklearn": Package("scikit-learn", "training, and svmlight files"),
    "sqlalchemy": Package("sqlalchemy", "MLflow's database"),
    "tensorboardX": Package("tensorboardX", "logging to TensorBoard"),
    "tensorly": Package("tensorly", "tensor decompositions"),
    "timm": Package("timm", "pretrained image models"),
    "torch": Package("torch", "neural networks"),
    "torchvision": Package("torchvision", "networks for images"),
    "umap": Package("umap-learn", "maps of features"),
    "yaml": Package("pyyaml", "sweeps' YAML files"),
}
"""The packages by the names under which they are imported."""
REPORTS = ("jinja2", "matplotlib", "scipy")
"""What a run's answer and its page need."""
TRAINING = (*REPORTS, "lightgbm", "ot", "sklearn", "tensorly", "torch")
"""What any job that makes a run may need. Which models it trains is decided on the way."""


def is_installed(module: str) -> bool:
    """Whether a top-level module can be imported. Asking does not import it."""
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def require(job: str, *modules: str, otherwise: str = "") -> None:
    """Raise a `MissingPackageError` that names all of the `modules` that are not installed.

    `job` is the subject of the message, and `otherwise` is a way to do without the packages.
    """
    missing = [PACKAGES[module] for module in modules if not is_installed(module)]
    if not missing:
        return
    command = shlex.join(["pip", "install", *(_requirement(each.name) for each in missing)])
    if len(missing) == 1:
        problem = f"{job} needs {missing[0].name} (for {missing[0].use}), which is not installed"
    else:
        problem = f"{job} needs {len(missing)} packages that are not installed"
    alternative = f"{otherwise}, or " if otherwise else ""
    raise MissingPackageError(f"{problem}: {alternative}run {command}") from None


def _requirement(name: str) -> str:
    """A package's name with the versions that raydal's own metadata allows, if it lists them."""
    import importlib.metadata  # slow to import

    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for line in importlib.metadata.requires("raydal") or ():
            if re.split(r"[^\w.-]", line)[0] == name:
                return line.partition(";")[0].strip()
    return name


@contextlib.contextmanager
def explaining(job: str) -> Iterator[None]:
    """Turn an error that a missing one of the `PACKAGES` caused into a `MissingPackageError`."""
    try:
        yield
    except MissingPackageError:
        raise
    except Exception as error:
        # A unit's error comes wrapped in one that names its stage.
        for each in (error, error.__cause__):
            if isinstance(each, ModuleNotFoundError):
                module = (each.name or "").partition(".")[0]
                if module in PACKAGES:
                    require(job, module)
        raise


def needs(*modules: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a public function: `require` the `modules` first, and explain any other's lack."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            require(function.__name__, *modules)
            with explaining(function.__name__):
                return function(*args, **kwargs)

        return checked

    return decorate
