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

from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.features import coding_choice
from raydal.machine import data_folder


def arrays(source: Path, target: Path) -> list[np.ndarray]:
    """Both domains' rows in raydal's numeric coding, and their labels."""
    pair = coding_choice.pair(*read_pair(source, target, Request(), data_folder(None)))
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
    parser.add_argument("pairs", type=Path, help="as for raydal benchmark")
    pairs, found = parser.parse_args().pairs, {}
    warnings.simplefilter("ignore")
    for name, *files in pd.read_csv(pairs)[["name", "source", "target"]].to_numpy():
        data = arrays(*(pairs.parent / file for file in files))
        found[name] = plain(*data) | adapted(*data)
    table = 100 * pd.DataFrame(found).T
    print(table.round(1).to_string(), table.mean().round(1).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
