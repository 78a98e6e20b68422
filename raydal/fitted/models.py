"""The logits of stored classifiers. A class takes several of a kind, which read the same rows."""

import itertools
from collections.abc import Sequence

import numpy as np

from raydal.arrays import Arrays
from raydal.fitted.trees import Booster, Nodes, Trees


class Models:
    def __init__(self, states: Sequence[Arrays]) -> None:
        self._states = states

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(rows, features) → (models, rows, classes) logits.

        Products are in float64, or a row's last digits could depend on its place among the rows.
        """
        logits = np.asarray(self._logits(x), np.float32)
        for own, state in zip(logits, self._states, strict=True):
            own += state.get("log_class_weights", 0)
        return logits

    def _logits(self, x: np.ndarray) -> Sequence[np.ndarray] | np.ndarray:
        raise NotImplementedError


class Logistic(Models):
    """The last column of the `weights` is the bias."""

    def _logits(self, x: np.ndarray) -> list[np.ndarray]:
        x = x.astype(float)
        return [x @ each["weights"][:, :-1].T + each["weights"][:, -1] for each in self._states]


class _OfTrees(Models):
    _trees: Trees

    def _logits(self, x: np.ndarray) -> np.ndarray:
        chunks = self._trees.leaves(x)
        return np.hstack([[*itertools.starmap(self._at, enumerate(each))] for each in chunks])

    def _at(self, model: int, leaves: np.ndarray) -> np.ndarray:
        """A model's logits, from its (trees, rows) leaves."""
        raise NotImplementedError


class Boosted(_OfTrees):
    """The `model` is in LightGBM's text format, and reads some of the `features`."""

    def __init__(self, states: Sequence[Arrays]) -> None:
        super().__init__(states)
        self._boosters = [Booster.of(s["model"].tobytes().decode(), s["features"]) for s in states]
        self._trees = Trees([booster.nodes for booster in self._boosters])

    def _at(self, model: int, leaves: np.ndarray) -> np.ndarray:
        _, values, outputs = self._boosters[model]
        scores: np.ndarray = values.take(leaves).reshape(-1, outputs, leaves.shape[1]).sum(0).T
        return scores * [-0.5, 0.5] if outputs == 1 else scores


class Forests(_OfTrees):
    """Each is a table of `Nodes`, in which a leaf's children are its row of the `probabilities`."""

    def __init__(self, states: Sequence[Arrays]) -> None:
        super().__init__(states)
        self._trees = Trees([Nodes(*(state[name] for name in Nodes._fields)) for state in states])
        self._votes = [state["probabilities"].astype(np.float32) for state in states]

    def _at(self, model: int, leaves: np.ndarray) -> np.ndarray:
        total = self._votes[model].take(self._states[model]["children"][leaves, 0], 0).sum(0)
        # A class for which no tree votes is rare, and not impossible.
        return np.asarray(np.log((total + 1 / (4 * total.shape[1])) / len(leaves)))


class Perceptrons(Models):
    """Linear layers, in the order of their names, with a ReLU between each two."""

    def __init__(self, states: Sequence[Arrays]) -> None:
        super().__init__(states)
        self._networks = [
            [_layer(state[name], state[name[:-6] + "bias"]) for name in sorted(state)[1::2]]
            for state in states
        ]

    def _logits(self, x: np.ndarray) -> list[np.ndarray]:
        found = []
        for *hidden, (weight, bias) in self._networks:
            z = x.reshape(len(x), -1).astype(float)
            for inner, offset in hidden:
                z = np.maximum(z @ inner + offset, 0)
            found.append(z @ weight + bias)
        return found


def _layer(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stacked layer's weight is (1, inputs, outputs), and a plain one's (outputs, inputs)."""
    return weight[0] if weight.ndim == 3 else weight.T, bias.ravel()


MODELS: dict[str, type[Models]] = {
    "boosted": Boosted,
    "forest": Forests,
    "logistic": Logistic,
    "womp": Perceptrons,
    "built-in": Perceptrons,
}
"""By the names in a saved predictor. `built-in` is a perceptron for tables alone."""
