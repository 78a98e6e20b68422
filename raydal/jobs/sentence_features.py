"""Replace a table's text columns by a pretrained sentence model's embeddings of them."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from raydal.cluster.runner import Runner
from raydal.data.limits import check_size
from raydal.data.named import cache_folder
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.nn.sentence_model import SentenceModel
from raydal.runs.feature_cache import FeatureCache
from raydal.runs.paths import portable
from raydal.runs.predictor import Embedder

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
                # A gap is the last text, which is empty.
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
    if stored.signature is None:  # Formats 1 and 2 know a model by its weights alone.
        return stored.sha256 == found.sha256
    hashes = [(each.sha256, each.signature, len(each.probe)) for each in (stored, found)]
    return hashes[0] == hashes[1] and np.allclose(stored.probe, found.probe, atol=_ROUNDING)
