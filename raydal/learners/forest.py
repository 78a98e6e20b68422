"""Extremely randomised trees (Geurts et al. 2006): grown by scikit-learn, and kept as tensors."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.constants import Trees
from raydal.learners.learner import Learner, splittable


class Forest(Learner):
    """The nodes of all trees stand in one table. A leaf has the feature −1."""

    name = "forest"

    @classmethod
    def fit(
        cls,
        x: Tensor,
        labels: Tensor,
        weights: Tensor,
        classes: int,
        seed: int,
        count: int = Trees.IN_A_FOREST,
        split_among: float | str = "sqrt",
    ) -> Self:
        """Of `count` trees, whose splits are chosen among this share of the features."""
        from sklearn.ensemble import ExtraTreesClassifier  # slow to import

        features = splittable(x).cpu().numpy()
        forest = ExtraTreesClassifier(
            count,
            max_features=split_among,
            min_samples_leaf=max(1, len(x) // Trees.MOST_LEAVES),
            n_jobs=torch.get_num_threads(),
            random_state=seed % 2**31,
        )
        rows = np.asfortranarray(x[:, features].cpu())
        forest.fit(rows, labels.cpu().numpy(), weights.cpu().numpy())
        trees = [each.tree_ for each in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
        children = np.vstack(
            [
                np.c_[tree.children_left, tree.children_right] + root
                for tree, root in zip(trees, roots, strict=True)
            ]
        )
        split = np.hstack([tree.feature for tree in trees])
        leaves = split < 0
        children[leaves] = np.arange(leaves.sum())[:, None]  # A leaf's row of the probabilities.
        probabilities = np.zeros((leaves.sum(), classes), np.float16)
        probabilities[:, forest.classes_] = np.vstack([tree.value[:, 0] for tree in trees])[leaves]
        state = {
            "roots": roots.astype(np.int32),
            "children": children.astype(np.int32),
            "features": np.where(leaves, -1, features[split.clip(0)]).astype(np.int32),
            "thresholds": np.hstack([tree.threshold for tree in trees]).astype(np.float32),
            "probabilities": probabilities,
        }
        return cls({name: torch.from_numpy(each).to(x.device) for name, each in state.items()})

    def _logits(self, x: Tensor) -> Tensor:
        leaves = self.state["children"][self._leaves(x), 0]
        mean = F.embedding_bag(leaves, self.state["probabilities"].float(), mode="mean")
        # A class for which no tree votes is rare, and not impossible.
        return (mean + 1 / (leaves.shape[1] * mean.shape[1] * 4)).log()

    def _leaves(self, x: Tensor) -> Tensor:
        """(rows, trees): the node at which each row ends."""
        roots, features, thresholds, children = (
            self.state[name].cpu().numpy().ravel()
            for name in ("roots", "features", "thresholds", "children")
        )
        values, nodes = x.cpu().numpy().ravel(), np.tile(roots, len(x))
        moving = np.flatnonzero(features[nodes] >= 0)
        at, starts = nodes[moving].astype(int), moving // len(roots) * x.shape[1]
        while len(moving):
            at = children[2 * at + (values[starts + features[at]] > thresholds[at])].astype(int)
            nodes[moving] = at
            inner = np.flatnonzero(features[at] >= 0)
            moving, at, starts = moving[inner], at[inner], starts[inner]
        return torch.from_numpy(nodes).view(len(x), -1).to(x.device)
