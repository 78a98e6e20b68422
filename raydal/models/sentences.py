"""Replace a table's text columns by a pretrained sentence model's embeddings of them."""

import contextlib
import dataclasses
import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from raydal.cluster.runner import Runner
from raydal.data.limits import check_size
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.machine import cache_folder
from raydal.models.feature_cache import FeatureCache
from raydal.packages import require
from raydal.runs.locations import portable
from raydal.runs.predictor import Embedder

_PROBE_WORDS, _PROBE_VALUES = 48, 8


class SentenceModel:
    """A model of sentence-transformers: loading it, telling it from others, and embedding texts."""

    def __init__(self, name: str) -> None:
        """`name` is a folder, or a model on the hub. Code that comes with it is never run."""
        require("embedding texts", "sentence_transformers")
        from sentence_transformers import SentenceTransformer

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


_TEXTS_A_STEP = 512
_ROUNDING = 2e-3
"""How far another processor or release of PyTorch may move a value of the probe."""


class SentenceFeatures:
    """An embedding of texts, by a model of sentence-transformers. It runs in the driver."""

    def __init__(self, name: str, stored_name: str, *, whole_texts: bool = True) -> None:
        """The model is loaded by its `name`, and a run knows it by its `stored_name`."""
        folder = Path(name).expanduser()
        self._model = model = SentenceModel(str(folder) if folder.is_dir() else name)
        self.embedder = Embedder(
            name=stored_name,
            sha256=model.weights_hash(stored_name),
            reads="texts",
            in_folder=folder.is_dir(),
            signature=model.signature(),
            probe=model.probe().tolist(),
            whole_texts=whole_texts,
        )
        file = f"sentences-{_key(self.embedder)}.sqlite"
        self._cache = FeatureCache(cache_folder() / "features" / file)

    @classmethod
    def named(cls, name: str) -> Self:
        """The model for a new run. This machine remembers its folder, since the run does not."""
        features = cls(name, portable(name))
        with contextlib.suppress(OSError):
            if features.embedder.in_folder:
                (link := _link(features.embedder)).parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(Path(name).expanduser().resolve())
        return features

    @classmethod
    def of_run(cls, embedder: Embedder, name: str | None) -> Self:
        """The model that a run was trained with, from where `name` says or where it was then."""
        names = [name or embedder.name]
        if embedder.in_folder and not name:
            names = [str(path) for path in (_link(embedder), Path(embedder.name)) if path.is_dir()]
        if not names:
            raise InputError(
                f'the folder of the sentence model "{embedder.name}" is not here: name it with '
                "--features"
            )
        for each in names:
            found = cls(each, embedder.name, whole_texts=embedder.whole_texts)
            if _is_same(embedder, found.embedder):
                return found
        raise InputError(
            f"the weights or settings of {embedder.name} have changed since the run: name the "
            "model as it was with --features"
        )

    def __call__(self, domain: Rows, runner: Runner) -> Rows:
        """The table with the columns note[0], note[1] and so on for a text called note."""
        blocks, names = [], list[str]()
        for place, (name, kind) in enumerate(zip(domain.names, domain.kinds, strict=True)):
            values = domain.x[:, place]
            if kind == "text":
                # A missing value is the last text, which is empty.
                vectors = self._embed(
                    [*domain.levels_at(place), ""], f"{domain.name}: {name}", runner
                )
                check_size(domain.name, (len(domain), len(names) + vectors.shape[1]))
                blocks.append(vectors[np.nan_to_num(values, nan=-1).astype(int)])
                names += [f"{name}[{number}]" for number in range(vectors.shape[1])]
            else:
                blocks.append(values[:, None])
                names.append(name)
        levels = {name: found for name, found in domain.levels.items() if name in names}
        embedded = dataclasses.replace(
            domain, x=np.hstack(blocks), columns=tuple(names), levels=levels
        )
        trouble = self._cache.trouble
        return embedded.noted(trouble and f"the features are not cached: {trouble}")

    def _embed(self, texts: Sequence[str], stage: str, runner: Runner) -> NDArray[np.float32]:
        keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
        found = self._cache.get(list(keys.values()))
        missing = [text for text, key in keys.items() if key not in found]
        # The workers may have a GPU where the driver has none.
        device = runner.hardware.device if torch.cuda.is_available() else "cpu"
        for start in range(0, len(missing), _TEXTS_A_STEP):
            some = missing[start : start + _TEXTS_A_STEP]
            vectors = self._model.embed(some, device, whole=self.embedder.whole_texts)
            done = dict(zip(map(keys.__getitem__, some), vectors, strict=True))
            self._cache.put(done)
            found |= done
            if runner.progress:
                runner.progress(stage, start + len(some), len(missing))
        return np.stack([found[keys[text]] for text in texts])


def _key(embedder: Embedder) -> str:
    return hashlib.sha256(embedder.model_dump_json().encode()).hexdigest()[:16]


def _link(embedder: Embedder) -> Path:
    return cache_folder() / "models" / _key(embedder)


def _is_same(stored: Embedder, found: Embedder) -> bool:
    if stored.signature is None:
        return stored.sha256 == found.sha256
    hashes = [(each.sha256, each.signature, len(each.probe)) for each in (stored, found)]
    return hashes[0] == hashes[1] and np.allclose(stored.probe, found.probe, atol=_ROUNDING)
