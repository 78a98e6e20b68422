"""A model of sentence-transformers: loading it, telling it from others, and embedding texts."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydal.errors import InputError

_PROBE_WORDS, _PROBE_VALUES = 48, 8


class SentenceModel:
    def __init__(self, name: str) -> None:
        """`name` is a folder, or a model on the hub. Code that comes with it is never run."""
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError(
                "sentence models need sentence-transformers: pip install sentence-transformers"
            ) from None
        try:
            self._model: Any = SentenceTransformer(name, device="cpu", trust_remote_code=False)
        except Exception as error:
            # The hub's client raises many kinds, which change with its version.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f'cannot load the sentence model "{name}": {cause}') from None
        self._prompt = self._model.prompts.get(self._model.default_prompt_name or "") or ""
        self._longest = self._model.max_seq_length or math.inf
        self._vocabulary = sorted(self._model.tokenizer.get_vocab().items(), key=lambda t: t[::-1])

    def weights_hash(self, name: str) -> str:
        digest = hashlib.sha256(name.encode())
        for weight in self._model.state_dict().values():
            digest.update(weight.float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def signature(self) -> str:
        """A hash of the parts that a `probe` could miss."""
        parts = self._vocabulary, self._prompt, self._longest
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def probe(self) -> NDArray[np.float32]:
        """Values of the vectors of fixed texts, in which pooling, casing and the like show.

        A hash of the model's configuration would change with each release of its libraries.
        """
        words = ["".join(filter(str.isalpha, token)) for token, _ in self._vocabulary]
        words = [word for word in words if word]
        words = words[:: 1 + len(words) // _PROBE_WORDS]
        texts = ["", " ".join(words).upper(), " ".join(words[::-1])]
        texts += [between.join(words) for between in (" ", "\u0301 ", ", ", "中文", "7\n")]
        vectors = self._encoded(texts, "cpu")
        return np.append(vectors[:, :_PROBE_VALUES], vectors.shape[1]).astype(np.float32)

    def embed(self, texts: Sequence[str], device: str, *, whole: bool) -> NDArray[np.float32]:
        """(texts, values). With `whole`, a text that is too long gets the mean of its parts."""
        if not whole or self._longest == math.inf:
            return self._encoded(texts, device)
        parts = [self._parts(text) for text in texts]
        vectors = self._encoded([part for each in parts for part in each], device)
        by_text = np.split(vectors, np.cumsum([len(each) for each in parts[:-1]], dtype=int))
        return np.stack([_mean(each) for each in by_text])

    def _parts(self, text: str) -> list[str]:
        """The text in equal parts that the model reads to their ends."""
        tokenizer = self._model.tokenizer
        room = max(1, self._longest - len(tokenizer(self._prompt)["input_ids"]))
        tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        if len(tokens) <= room:
            return [text]
        pieces = np.array_split(tokens, math.ceil(len(tokens) / room))
        return [tokenizer.decode(piece.tolist()) for piece in pieces]

    def _encoded(self, texts: Sequence[str], device: str) -> NDArray[np.float32]:
        vectors = self._model.encode(list(texts), show_progress_bar=False, device=device)
        return np.asarray(vectors, np.float32)


def _mean(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """The mean direction at the mean length, so that long texts are on the scale of short ones."""
    mean = vectors.mean(0)
    length = np.linalg.norm(vectors, axis=1).mean()
    return np.asarray(mean if len(vectors) == 1 else mean * length / (np.linalg.norm(mean) or 1))
