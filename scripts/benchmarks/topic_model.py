"""Remark 3.4: recover a single-topic model from three words of each document."""

import numpy as np

import raydal

DOCUMENTS, VOCABULARY = 100_000, 30


def main() -> None:
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(VOCABULARY, 0.3), size=4)
    mixing = rng.normal(size=(VOCABULARY, VOCABULARY))
    for shares in ([0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.35, 0.35]):
        words = raydal.sample_topic_model(shares, topics, DOCUMENTS)
        found = raydal.third_moment_conditions(*(words @ mixing))
        recovered = found.weights[:, None] * found.factors @ np.linalg.inv(mixing)
        error = np.abs(recovered[:, None] - topics).max(2).min(0).max()
        print(f"true shares {shares}, recovered {(found.weights**-2).round(3).tolist()}")
        print(f"    largest error in a word's probability: {error:.4f}")
        print(
            f"    rank {found.rank}; unique: {found.unique}; condition 3: {found.distinct_weights}"
        )


if __name__ == "__main__":
    main()
