"""Extremely randomised trees (Geurts et al. 2006): grown by scikit-learn, and kept as tensors."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from raydal.constants import Trees
from raydal.learners.learner import Learner, splittable


class Forest(Learner):
    """Its state is that of `fitted.models.Forests`."""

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
