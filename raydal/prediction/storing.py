"""Name a trained model's tensors as a `Predictor` looks for them."""

from raydal.arrays import prefixed
from raydal.features.images import Framing
from raydal.nn.projection import Projection
from raydal.nn.scaling import GapScaling, Scaling
from raydal.runs.predictor import Part
from raydal.tensors import Tensors

Step = Scaling | GapScaling | Projection | Framing
"""What is done to rows before a network reads them."""


def stored(
    form: Part, model: str, family: str, step: Step | None, state: Tensors, temperature: float = 1.0
) -> tuple[Part, Tensors]:
    """A network of this `form` as a named part, and its tensors."""
    names = {"model": model, "family": family, "step": step and type(step).__name__}
    tensors = prefixed(f"{family}.", step._asdict() if step else {}) | prefixed(f"{model}.", state)
    return form.model_copy(update=names | {"temperature": temperature}), tensors
