"""`raydal adapt` with its defaults on 31 pairs of tables, beside source-only and SKADA.

RAYDAL_DATA must hold office_caltech10_surf/, amazon_reviews_400/ and gas_sensor_drift/. SKADA is
needed here alone: pip install skada. Run it on an otherwise idle machine.
"""

import argparse
import itertools
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import skada
import skada.metrics
from measure import measure
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

OFFICE = ("amazon", "Caltech10", "dslr", "webcam")
REVIEWS = ("books", "dvd", "elec", "kitchen")
PAIRS = [
    *itertools.permutations(OFFICE, 2),
    *itertools.permutations(REVIEWS, 2),
    *(("batch1", f"batch{number}") for number in (2, 3, 4, 5, 6, 8, 9)),
]
DEVELOPMENT = [
    *[("amazon", "webcam"), ("Caltech10", "amazon"), ("dslr", "Caltech10"), ("webcam", "dslr")],
    *[("books", "kitchen"), ("dvd", "elec"), ("kitchen", "books")],
    *(("batch1", f"batch{number}") for number in (2, 4, 8)),
]
"""The pairs on which the defaults were chosen."""


def path(name: str) -> Path:
    file = f"gas_sensor_drift/{name}.dat"
    if name in OFFICE:
        file = f"office_caltech10_surf/{name}_SURF_L10.mat"
    elif name in REVIEWS:
        file = f"amazon_reviews_400/{name}_400.mat"
    return Path(os.environ["RAYDAL_DATA"], file)


def arrays(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name.startswith("batch"):
        x, y = load_svmlight_file(str(path(name)), n_features=128)
        return x.toarray(), y.astype(int)
    content = scipy.io.loadmat(path(name))
    return content["fts"].astype(float), content["labels"].ravel().astype(int)


def baselines(source: str, target: str) -> dict[str, float]:
    """Logistic regression: alone, and behind SKADA's adapters as its label-free scorers choose."""
    (x, y), (x_target, y_target) = arrays(source), arrays(target)
    scaler = StandardScaler().fit(x)
    both = scaler.transform(np.r_[x, x_target])
    domains = np.r_[np.ones(len(x), int), np.full(len(x_target), -2)]
    masked = np.r_[y, np.full(len(x_target), -1)]
    adapters = {
        "none": [],
        "coral": [skada.CORALAdapter()],
        "linear": [skada.LinearOTMappingAdapter(reg=1.0)],
        "transport": [skada.OTMappingAdapter()],
        "subspace": [skada.SubspaceAlignmentAdapter(n_components=50, random_state=0)],
    }
    scorers = {
        "entropy": skada.metrics.PredictionEntropyScorer(),
        "density": skada.metrics.SoftNeighborhoodDensity(),
        "mixval": skada.metrics.MixValScorer(random_state=0),
    }
    accuracies, scores = {}, {name: {} for name in scorers}
    for name, steps in adapters.items():
        model = skada.make_da_pipeline(*steps, LogisticRegression(max_iter=300))
        model.fit(both, masked, sample_domain=domains)
        predicted = model.predict(both[len(x) :], sample_domain=domains[len(x) :])
        accuracies[name] = (predicted == y_target).mean()
        for scorer, score in scorers.items():
            scores[scorer][name] = score(model, both, masked, sample_domain=domains)
    chosen = {f"skada {s}": accuracies[max(found, key=found.get)] for s, found in scores.items()}
    return {"logistic": accuracies["none"], **chosen, "skada oracle": max(accuracies.values())}


def run(source: str, target: str, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        measured = measure("adapt", path(source), path(target), "--seed", seed, out=Path(folder))
        table = pd.read_parquet(Path(folder, "predictions.parquet"))
    summary, right = measured.summary, table.label == arrays(target)[1]
    return {
        "accuracy": right.mean(),
        "floor": summary["accuracy_floor"],
        "estimate": summary["accuracy_estimate"],
        "ece": summary["oracle_ece"],
        "confident": (table.confidence > 0.9).mean(),
        "right if so": right[table.confidence > 0.9].mean(),
        "source only": summary["oracle_source_only_accuracy"],
        "seconds": measured.seconds,
    }


def totals(results: pd.DataFrame) -> pd.Series:
    accuracy, confident = results.accuracy, results.confident
    figures = {
        "pairs": len(results),
        "accuracy": 100 * accuracy.mean(),
        "floor holds": (results.floor <= accuracy).sum(),
        "mean slack": 100 * (accuracy - results.floor.fillna(0)).mean(),
        "estimate's error": 100 * (accuracy - results.estimate).abs().mean(skipna=False),
        "ece": 100 * results.ece.mean(),
        "confident": 100 * confident.mean(),
        "right if so": 100 * (confident * results["right if so"]).sum() / confident.sum(),
        "most seconds": results.seconds.max(),
    }
    return pd.concat(
        [pd.Series(figures), 100 * results.filter(regex="source|logistic|skada").mean()]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="only the ten pairs for that")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = {}
    for pair in DEVELOPMENT if flags.development else PAIRS:
        rows[pair] = run(*pair, flags.seed) | baselines(*pair)
        print(*pair, *(f"{k} {v:.3f}," for k, v in pd.Series(rows[pair]).items()), flush=True)
    results = pd.DataFrame(rows).T.astype(float)
    seen = results.index.isin(DEVELOPMENT)
    parts = {"development": results[seen], "others": results[~seen], "all": results}
    print(pd.DataFrame({k: totals(v) for k, v in parts.items() if len(v)}).round(1))


if __name__ == "__main__":
    main()
