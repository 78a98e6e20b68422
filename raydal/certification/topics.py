"""Documents from the single-topic model of Anandkumar et al. (2012)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from raydal.errors import InputError


def sample_topic_model(
    weights: ArrayLike, topics: ArrayLike, documents: int, *, seed: int = 0
) -> NDArray[np.float32]:
    """Draw three independent words from the topic of each document.

    Args:
        weights: (topics,): the probability that a document has each topic.
        topics: (topics, vocabulary): each topic's distribution over the words.
        documents: How many to draw.
        seed: The source of all randomness.

    Returns:
        One-hot words, (3, documents, vocabulary).

    Examples:
        >>> raydal.sample_topic_model([0.3, 0.7], [[1, 0, 0], [0, 0.5, 0.5]], 100).shape
        (3, 100, 3)
    """
    weights, topics = np.asarray(weights, float), np.asarray(topics, float)
    if topics.ndim != 2 or weights.shape != topics.shape[:1]:
        raise InputError("topics must be (topics, vocabulary), with one weight a topic")
    if any((p < 0).any() or not np.allclose(p.sum(-1), 1) for p in (weights, topics)):
        raise InputError("the weights, and each topic, must be probabilities that sum to 1")
    rng = np.random.default_rng(seed)
    chosen = topics[rng.choice(len(weights), documents, p=weights)]
    return rng.multinomial(1, chosen, size=(3, documents)).astype(np.float32)
