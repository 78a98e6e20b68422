"""What else a user could do on labelled pairs: trees, per-domain standardisation, and SKADA."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import skada
import skada.metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, scale

from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.features import coding_choice
from raydal.machine import data_folder
from raydal.sweeps.pairs import read_pairs


def arrays(source: Rows, target: Rows) -> list[np.ndarray]:
    """Both domains' rows in raydal's numeric coding, and their labels."""
    pair = coding_choice.pair(source, target)
    domains = [coding(domain) for domain, coding in zip(pair[0], pair[1], strict=True)]
    classes = domains[0].labels.unique()
    return [each for d in domains for each in (np.nan_to_num(d.x).astype(float), d.codes(classes))]


def plain(
    x: np.ndarray, y: np.ndarray, x_target: np.ndarray, truth: np.ndarray
) -> dict[str, float]:
    trees, logistic = HistGradientBoostingClassifier(random_state=0), LogisticRegression()
    return {
        "trees": trees.fit(x, y).score(x_target, truth),
        "standardised trees": trees.fit(scale(x), y).score(scale(x_target), truth),
        "standardised logistic": logistic.fit(scale(x), y).score(scale(x_target), truth),
    }


def adapted(
    x: np.ndarray, y: np.ndarray, x_target: np.ndarray, truth: np.ndarray
) -> dict[str, float]:
    """Logistic regression behind SKADA's adapters, as each of its label-free scorers chooses."""
    both = StandardScaler().fit(x).transform(np.r_[x, x_target])
    domains = np.r_[np.ones(len(x), int), np.full(len(x_target), -2)]
    masked = np.r_[y, np.full(len(x_target), -1)]
    components = min(50, *x.shape, len(x_target))
    adapters = {
        "none": [],
        "coral": [skada.CORALAdapter()],
        "linear": [skada.LinearOTMappingAdapter(reg=1.0)],
        "transport": [skada.OTMappingAdapter()],
        "subspace": [skada.SubspaceAlignmentAdapter(n_components=components, random_state=0)],
    }
    scorers = {
        "entropy": skada.metrics.PredictionEntropyScorer(),
        "density": skada.metrics.SoftNeighborhoodDensity(),
        "MixVal": skada.metrics.MixValScorer(random_state=0),
    }
    accuracies, scores = {}, {name: {} for name in scorers}
    for name, steps in adapters.items():
        model = skada.make_da_pipeline(*steps, LogisticRegression(max_iter=300))
        model.fit(both, masked, sample_domain=domains)
        predicted = model.predict(both[len(x) :], sample_domain=domains[len(x) :])
        accuracies[name] = (predicted == truth).mean()
        for scorer, score in scorers.items():
            scores[scorer][name] = score(model, both, masked, sample_domain=domains)
    chosen = {f"SKADA, {s}": accuracies[max(found, key=found.get)] for s, found in scores.items()}
    return {**chosen, "SKADA, by target labels": max(accuracies.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, nargs="+", help="as for raydal benchmark")
    pairs, found = parser.parse_args().pairs, {}
    warnings.simplefilter("ignore")
    for pair in read_pairs(pairs, Request(), data_folder(None)).pairs:
        data = arrays(pair.source, pair.target)
        found[pair.data_set, pair.name] = plain(*data) | adapted(*data)
    table = 100 * pd.DataFrame(found).T
    means = {"over pairs": table.mean(), "over data sets": table.groupby(level=0).mean().mean()}
    print(table.droplevel(0).round(1).to_string(), end="\n\n")
    print(pd.DataFrame(means).round(1).to_string())


if __name__ == "__main__":
    main()
