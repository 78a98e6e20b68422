"""Gradient-boosted trees by LightGBM, stored in its own text format."""

import math
import re
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from raydal.constants import Trees
from raydal.learners.learner import Learner, splittable
from raydal.tensors import from_text

if TYPE_CHECKING:
    import lightgbm


def train_booster(
    x: Tensor, labels: Tensor, weights: Tensor, classes: int, rounds: int, **parameters: object
) -> "lightgbm.Booster":
    """With LightGBM's own `parameters`. The result does not depend on the number of threads."""
    import lightgbm  # slow to import

    task = {"objective": "multiclass", "num_class": classes} if classes > 2 else {}
    fixed = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
    data = lightgbm.Dataset(
        x.cpu().numpy(), labels.cpu().numpy(), weight=(weights / weights.mean()).cpu().numpy()
    )
    threads = {"num_threads": torch.get_num_threads()}
    return lightgbm.train(
        {"objective": "binary"} | task | fixed | threads | parameters, data, rounds
    )


def scores(booster: "lightgbm.Booster", x: Tensor) -> Tensor:
    """(rows, classes) logits, or for two classes the (rows,) log-odds of the second."""
    found = booster.predict(x.cpu().numpy(), raw_score=True, num_threads=torch.get_num_threads())
    return torch.as_tensor(found).to(x)


class Boosted(Learner):
    name = "boosted"

    @classmethod
    def fit(cls, x: Tensor, labels: Tensor, weights: Tensor, classes: int, seed: int) -> Self:
        features = splittable(x)
        width, rows = len(features), min(len(x), Trees.ROWS_A_TREE)
        # Each round grows a tree for each of three classes or more.
        rounds = max(Trees.FEWEST_ROUNDS, Trees.ROUNDS * 2 // classes)
        booster = train_booster(
            x[:, features],
            labels,
            weights,
            classes,
            rounds,
            learning_rate=Trees.TOTAL_RATE / rounds,
            num_leaves=max(Trees.FEWEST_LEAVES, math.isqrt(rows) // 4),
            bagging_fraction=rows / len(x),
            bagging_freq=int(rows < len(x)),
            min_data_in_leaf=min(Trees.LEAF_ROWS, max(2, len(x) // (4 * classes))),
            feature_fraction=min(1, Trees.FEATURES_A_TREE / width),
            feature_fraction_bynode=0.5 if width > 2 else 1,
            lambda_l2=1,
            max_bin=Trees.BINS,
            seed=seed % 2**31,
        )
        # Each feature's least and greatest value are some row's own, and no tree needs them.
        ranges = "feature_infos=" + " ".join(["none"] * width)
        text = re.sub(r"(?m)^feature_infos=.*$", ranges, booster.model_to_string())
        return cls({"features": features, "model": from_text(text)})
