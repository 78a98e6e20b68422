"""The logits of stored classifiers. A class takes several of a kind, which read the same rows."""

import itertools
from collections.abc import Sequence

import numpy as np

from raydal.fitted.arrays import Arrays

_PATHS_IN_CACHE = 1 << 15


class Models:
    def __init__(self, states: Sequence[Arrays]) -> None:
        self._states = states

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(rows, features) → (models, rows, classes) logits."""
        logits = np.asarray(self._logits(x), np.float32)
        for own, state in zip(logits, self._states, strict=True):
            own += state.get("log_class_weights", 0)
        return logits

    def _logits(self, x: np.ndarray) -> Sequence[np.ndarray] | np.ndarray:
        raise NotImplementedError


class Logistic(Models):
    """The last column of the `weights` is the bias."""

    def _logits(self, x: np.ndarray) -> list[np.ndarray]:
        return [x @ each["weights"][:, :-1].T + each["weights"][:, -1] for each in self._states]


class Boosted(Models):
    """LightGBM's own text format, for some of the `features`."""

    def __init__(self, states: Sequence[Arrays]) -> None:
        import lightgbm  # slow to import

        super().__init__(states)
        self._boosters = [lightgbm.Booster(model_str=s["model"].tobytes().decode()) for s in states]

    def _logits(self, x: np.ndarray) -> list[np.ndarray]:
        found = (
            np.asarray(booster.predict(x[:, state["features"]], raw_score=True, num_threads=1))
            for booster, state in zip(self._boosters, self._states, strict=True)
        )
        return [each[:, None] * [-0.5, 0.5] if each.ndim == 1 else each for each in found]


class Forests(Models):
    """The nodes of all trees stand in one table.

    A leaf has the feature −1, and as its children its row of the `probabilities`.
    """

    def __init__(self, states: Sequence[Arrays]) -> None:
        super().__init__(states)
        self._starts = np.cumsum([0, *(len(state["features"]) for state in states)])
        forests = list(zip(states, self._starts, strict=False))
        self._roots = np.hstack([state["roots"] + start for state, start in forests])
        self._features = np.hstack([state["features"] for state in states]).astype(np.intp)
        self._thresholds = np.hstack([state["thresholds"] for state in states])
        children = np.vstack([state["children"] + start for state, start in forests])
        # A path that has ended may take further steps, which leave it where it is.
        leaves = np.flatnonzero(self._features < 0)
        children[leaves] = leaves[:, None]
        self._children = children.ravel()
        self._votes = [state["probabilities"].astype(np.float32) for state in states]

    def _logits(self, x: np.ndarray) -> np.ndarray:
        size = max(1, _PATHS_IN_CACHE // len(self._roots))
        return np.hstack([self._of_chunk(x[at : at + size]) for at in range(0, len(x), size)])

    def _of_chunk(self, x: np.ndarray) -> np.ndarray:
        edges = np.cumsum([0, *(len(state["roots"]) for state in self._states)])
        ends, found = self._ends(x), []
        parts = zip(
            self._states, self._starts, self._votes, itertools.pairwise(edges), strict=False
        )
        for state, start, votes, (first, last) in parts:
            total = votes.take(state["children"][ends[first:last] - start, 0], 0).sum(0)
            # A class for which no tree votes is rare, and not impossible.
            found.append((total + 1 / (4 * votes.shape[1])) / np.float32(last - first))
        return np.asarray(np.log(found))

    def _ends(self, x: np.ndarray) -> np.ndarray:
        """(trees, rows): the leaf at which each path ends."""
        values, ends = x.ravel(), self._roots.repeat(len(x))
        moving = np.arange(len(ends))
        at, rows = ends, moving % len(x) * x.shape[1]
        while len(moving):
            for _ in range(4):
                right = values.take(rows + self._features.take(at)) > self._thresholds.take(at)
                at = self._children.take(at + at + right)
            ends[moving] = at
            inner = np.flatnonzero(self._features.take(at) >= 0)
            moving, at, rows = moving.take(inner), at.take(inner), rows.take(inner)
        return ends.reshape(-1, len(x))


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
            z = x.reshape(len(x), -1)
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
