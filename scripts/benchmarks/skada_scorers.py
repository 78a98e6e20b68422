"""SKADA's adapters on the academic pairs, as its label-free scorers choose among them."""

import warnings

import numpy as np
import pandas as pd
import scipy.io
import skada
import skada.metrics
from academic import PAIRS, path
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler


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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print((100 * pd.DataFrame([baselines(*pair) for pair in PAIRS]).mean()).round(1))
