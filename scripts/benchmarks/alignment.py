"""`align` between the token tables of two language models, which share one vocabulary."""

import argparse
from typing import Any

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group
from sklearn.metrics import pairwise_distances_argmin

import raydal

_HELD_OUT = 2000


def tokens(model: str) -> np.ndarray:
    with safetensors.safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
        (name,) = (name for name in file.keys() if "word_embeddings" in name)  # noqa: SIM118
        return np.asarray(file.get_tensor(name))


def found_first(mapped: np.ndarray, truth: np.ndarray) -> float:
    nearest = pairwise_distances_argmin(mapped, truth, metric="cosine")
    return float((nearest == np.arange(len(truth))).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int)
    workers, rng = parser.parse_args().workers, np.random.default_rng(0)
    mini = tokens("sentence-transformers/all-MiniLM-L6-v2")
    distil = tokens("distilbert/distilbert-base-uncased")
    test, rest = np.split(rng.permutation(len(mini)), [_HELD_OUT])
    one, other = np.array_split(rest, 2)

    def report(name: str, b: np.ndarray, rows: tuple[np.ndarray, np.ndarray], **more: Any) -> None:
        result = raydal.align(mini[rows[0]], b[rows[1]], workers=workers, **more)
        share = found_first(result(mini[test]), b[test])
        print(f"{name}: {share:.1%} of held-out rows; {result.verdict} in {result.seconds:.0f} s")
        print(f"    {result.reason}", flush=True)

    report("a rotated copy, no pairs", mini @ ortho_group.rvs(384, random_state=rng), (one, other))
    report("DistilBERT, no pairs", distil, (rest, rest))
    report("DistilBERT, 100 pairs", distil, (rest, rest), pairs=[(n, n) for n in range(100)])
    a, b = np.pad(mini - mini[rest].mean(0), [(0, 0), (0, 384)]), distil - distil[rest].mean(0)
    for known in (rest[:100], rest):
        share = found_first(a[test] @ orthogonal_procrustes(a[known], b[known])[0], b[test])
        print(f"plain Procrustes on {len(known):,} pairs, centred: {share:.1%}")


if __name__ == "__main__":
    main()
