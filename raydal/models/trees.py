"""Boosted trees and forests: grown by LightGBM and scikit-learn, and applied by NumPy alone."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from raydal import machine
from raydal.arrays import RowFunction, as_text, from_text
from raydal.features.scaling import varying_features
from raydal.models.classifier import Classifier
from raydal.models.traversal import Nodes, Traversal

if TYPE_CHECKING:
    import lightgbm

MOST_CLASSES = 30
"""Trees cost in proportion to the classes. Past this many, a network takes their place."""
_ROUNDS, _FEWEST_ROUNDS = 100, 25
"""LightGBM's default for two classes, and fewer for more, which each need a tree a round."""
_TOTAL_RATE = 8
"""The learning rate times the rounds: a little under the usual 10, since the target differs."""
_FEWEST_LEAVES, _LEAF_ROWS, _BINS = 4, 20, 63
"""Leaves grow with the root of the rows. The others are LightGBM's default and its speed advice."""
_FEW_FEATURES, _FEATURES_A_TREE, _ROWS_A_TREE = 6, 100, 30_000
"""Each boosted tree sees a sample of a larger table, which bounds its time."""
_TREES_IN_A_FOREST, _MOST_LEAVES = 30, 1500
"""Five folds make the usual 150 trees, and the limit on leaves bounds the size of a run."""


@dataclass(frozen=True, eq=False)
class _Trees(Classifier):
    """A classifier whose logits follow from the leaves that a row reaches."""

    def _nodes(self) -> Nodes:
        raise NotImplementedError

    def _logits_at(self, leaves: np.ndarray) -> np.ndarray:
        """(rows, classes), from the (trees, rows) leaves."""
        raise NotImplementedError

    @classmethod
    def together(cls, models: Sequence[Self]) -> RowFunction:
        traversal = Traversal([model._nodes() for model in models])

        def logits(model: Self, leaves: np.ndarray) -> np.ndarray:
            return model._logits_at(leaves).astype(np.float32) + model.log_class_weights

        return lambda x: np.hstack([[*map(logits, models, each)] for each in traversal.leaves(x)])

    @functools.cached_property
    def _alone(self) -> RowFunction:
        return self.together([self])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self._alone(x)[0])


def train_booster(
    x: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: int,
    rounds: int,
    **parameters: object,
) -> "lightgbm.Booster":
    """Train LightGBM with its own `parameters`. The result does not depend on the threads."""
    import lightgbm  # slow to import

    objective: dict[str, object] = {"objective": "binary"}
    if classes > 2:
        objective = {"objective": "multiclass", "num_class": classes}
    fixed = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
    data = lightgbm.Dataset(x, labels, weight=weights / weights.mean())
    return lightgbm.train(
        {**objective, **fixed, "num_threads": machine.threads(), **parameters}, data, rounds
    )


@dataclass(frozen=True, eq=False)
class Boosted(_Trees):
    """Gradient-boosted trees, with numerical splits alone and no missing values."""

    tag = "boosted"

    features: np.ndarray
    """The numbers of the features that the `model` reads."""
    model: np.ndarray
    """The bytes of LightGBM's text format."""

    @classmethod
    def fit(
        cls, x: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, seed: int
    ) -> Self:
        features = varying_features(x)
        width, rows = len(features), min(len(x), _ROWS_A_TREE)
        rounds = max(_FEWEST_ROUNDS, _ROUNDS * 2 // classes)
        booster = train_booster(
            x[:, features],
            labels,
            weights,
            classes,
            rounds,
            learning_rate=_TOTAL_RATE / rounds,
            num_leaves=max(_FEWEST_LEAVES, math.isqrt(rows) // 4),
            bagging_fraction=rows / len(x),
            bagging_freq=int(rows < len(x)),
            min_data_in_leaf=min(_LEAF_ROWS, max(2, len(x) // (4 * classes))),
            feature_fraction=min(1, _FEATURES_A_TREE / width),
            feature_fraction_bynode=0.5 if width > 2 else 1,
            lambda_l2=1,
            max_bin=_BINS,
            seed=seed % 2**31,
        )
        # Each feature's least and greatest value are some row's own, and no tree needs them.
        ranges = "feature_infos=" + " ".join(["none"] * width)
        text = re.sub(r"(?m)^feature_infos=.*$", ranges, booster.model_to_string())
        return cls(features, from_text(text))

    def _field(self, name: str, kind: type = int) -> np.ndarray:
        """One line of the text format, joined over all trees."""
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", as_text(self.model))).split(), kind)

    def _nodes(self) -> Nodes:
        # All splits come first, and then all leaves. A child that is leaf n is written −n − 1.
        sizes = self._field("num_leaves")
        splits, leaves = (np.cumsum(counts) - counts for counts in (sizes - 1, sizes))
        leaves += (sizes - 1).sum()
        written = np.column_stack([self._field("left_child"), self._field("right_child")])
        own_splits, own_leaves = (first.repeat(sizes - 1)[:, None] for first in (splits, leaves))
        children = np.where(written < 0, own_leaves + ~written, own_splits + written)
        # Rounded down, a threshold parts float32 values as it did.
        exact = self._field("threshold", float)
        near = exact.astype(np.float32)
        thresholds = np.where(near > exact, np.nextafter(near, -np.inf), near)
        split_features = self.features[self._field("split_feature")]
        return Nodes(
            roots=np.where(sizes > 1, splits, leaves),
            features=np.append(split_features, np.full(sizes.sum(), -1)),
            thresholds=np.pad(thresholds, (0, sizes.sum())),
            children=np.pad(children, ((0, sizes.sum()), (0, 0))),
        )

    @functools.cached_property
    def _leaf_values(self) -> tuple[np.ndarray, int]:
        """The value of each node that is a leaf, and how many scores the trees add to in turn."""
        splits = (self._field("num_leaves") - 1).sum()
        values = np.pad(self._field("leaf_value", float), (splits, 0))
        return values, self._field("num_tree_per_iteration")[0]

    def _logits_at(self, leaves: np.ndarray) -> np.ndarray:
        values, outputs = self._leaf_values
        scores: np.ndarray = values.take(leaves).reshape(-1, outputs, leaves.shape[1]).sum(0).T
        return scores * [-0.5, 0.5] if outputs == 1 else scores


@dataclass(frozen=True, eq=False)
class Forest(_Trees):
    """Extremely randomised trees (Geurts et al. 2006), as a table of nodes."""

    tag = "forest"

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """(nodes, 2). A leaf has its row of the `probabilities` there."""
    probabilities: np.ndarray
    """(leaves, classes)."""

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        classes: int,
        seed: int,
        count: int = _TREES_IN_A_FOREST,
        split_among: float | str = "sqrt",
    ) -> Self:
        """Grow `count` trees, whose splits are chosen among that share of the features."""
        from sklearn.ensemble import ExtraTreesClassifier  # slow to import

        features = varying_features(x)
        forest = ExtraTreesClassifier(
            count,
            max_features=split_among,
            min_samples_leaf=max(1, len(x) // _MOST_LEAVES),
            n_jobs=machine.threads(),
            random_state=seed % 2**31,
        )
        forest.fit(np.asfortranarray(x[:, features]), labels, weights)
        trees = [each.tree_ for each in forest.estimators_]
        nodes = _joined(trees, features)
        leaves = nodes.features < 0
        nodes.children[leaves] = np.arange(leaves.sum())[:, None]
        probabilities = np.zeros((leaves.sum(), classes), np.float16)
        probabilities[:, forest.classes_] = np.vstack([tree.value[:, 0] for tree in trees])[leaves]
        return cls(*nodes, probabilities)

    def _nodes(self) -> Nodes:
        return Nodes(self.roots, self.features, self.thresholds, self.children)

    @functools.cached_property
    def _votes(self) -> np.ndarray:
        return self.probabilities.astype(np.float32)

    def _logits_at(self, leaves: np.ndarray) -> np.ndarray:
        total = self._votes.take(self.children[leaves, 0], 0).sum(0)
        # A class for which no tree votes is rare, and not impossible.
        return np.asarray(np.log((total + 1 / (4 * total.shape[1])) / len(leaves)))


@dataclass(frozen=True, eq=False)
class SumOfTrees(_Trees):
    """Regression trees as a table of nodes. It gives the (rows, 1) sum of their leaves."""

    tag = "sum-of-trees"

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(
            np.zeros(1, int), np.full(1, -1), np.zeros(1), np.zeros((1, 2), int), np.zeros(1)
        )

    @classmethod
    def boosted(
        cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, rounds: int, **parameters: object
    ) -> Self:
        """Train LightGBM with its own `parameters`, which name the objective."""
        features = varying_features(x)
        booster = train_booster(x[:, features], y, weights, 2, rounds, **parameters)
        parsed = Boosted(features, from_text(booster.model_to_string()))
        return cls(*parsed._nodes(), parsed._leaf_values[0])

    @classmethod
    def forest(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> Self:
        """Extremely randomised trees, of which the sum is the mean."""
        from sklearn.ensemble import ExtraTreesRegressor  # slow to import

        features = varying_features(x)
        forest = ExtraTreesRegressor(
            _TREES_IN_A_FOREST,
            max_features=min(
                max(0.6, _FEW_FEATURES / len(features)), _FEATURES_A_TREE / len(features), 1.0
            ),
            min_samples_leaf=max(2, len(x) // _MOST_LEAVES),
            n_jobs=machine.threads(),
            random_state=seed % 2**31,
        )
        trees = [
            each.tree_
            for each in forest.fit(np.asfortranarray(x[:, features]), y, weights).estimators_
        ]
        return cls(
            *_joined(trees, features),
            np.hstack([t.value[:, 0, 0] for t in trees]).astype(np.float32) / len(trees),
        )

    def _nodes(self) -> Nodes:
        return Nodes(self.roots, self.features, self.thresholds, self.children)

    def _logits_at(self, leaves: np.ndarray) -> np.ndarray:
        return np.asarray(self.values.take(leaves).sum(0, dtype=float)[:, None])


def _joined(trees: Sequence[Any], features: np.ndarray) -> Nodes:
    """scikit-learn's trees, which read these `features`, as one table."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    children = [
        np.c_[t.children_left, t.children_right] + root
        for t, root in zip(trees, roots, strict=True)
    ]
    split = np.hstack([tree.feature for tree in trees])
    return Nodes(
        roots=roots.astype(np.int32),
        features=np.where(split < 0, -1, features[split.clip(0)]).astype(np.int32),
        thresholds=np.hstack([tree.threshold for tree in trees]).astype(np.float32),
        children=np.vstack(children).astype(np.int32),
    )
