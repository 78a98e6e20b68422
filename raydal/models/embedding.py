"""Replace images by a pretrained model's embeddings of them."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from raydal.cluster.runner import Runner
from raydal.data.pixels import as_files, decode
from raydal.data.roles import Window
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.machine import cache_folder
from raydal.models.feature_cache import FeatureCache
from raydal.models.sentences import SentenceFeatures
from raydal.nn.checkpoints import Tensors
from raydal.nn.pretrained import Embedding, pretrained_weights
from raydal.runs.predictor import Embedder
from raydal.units import Unit

T = TypeVar("T")

_IMAGES_A_UNIT = 128
_UNITS_A_WORKER = 4
"""The units that are sent to each worker at once. Only their files are in memory."""


_built: dict[tuple[Embedder, torch.device], Embedding] = {}
"""The last model that this process used, which takes longer to build than a unit to run."""


def embed_files(
    model: Embedder, weights: Tensors, files: Sequence[tuple[str, bytes]], windows: Sequence[Window]
) -> Tensor:
    if (key := (model, next(iter(weights.values())).device)) not in _built:
        _built.clear()
        _built[key] = Embedding(model.name, weights)
    return _built[key](decode(name, file, _built[key].side, windows) for name, file in files)


class ImageFeatures:
    """An embedding of images. The driver fetches its weights, so that workers need no network."""

    def __init__(self, name: str) -> None:
        self._weights = {k: v.contiguous() for k, v in pretrained_weights(name).items()}
        digest = hashlib.sha256(name.encode())
        for weight in self._weights.values():
            digest.update(weight.numpy().tobytes())
        self.embedder = Embedder(name=name, sha256=digest.hexdigest())
        file = f"{name}-{self.embedder.sha256[:16]}.sqlite"
        self._cache = FeatureCache(cache_folder() / "features" / file)

    @classmethod
    def of_run(cls, embedder: Embedder, name: str | None) -> "ImageFeatures":
        """The model that a run was trained with."""
        if (found := cls(name or embedder.name)).embedder != embedder:
            raise InputError(f"the weights of {embedder.name} have changed since the run")
        return found

    def __call__(self, domain: Rows, runner: Runner) -> Rows:
        domain = as_files(domain)
        keys = [row.tobytes() + np.array(domain.windows, float).tobytes() for row in domain.x]
        found = self._cache.get(keys)
        missing = {key: row for row, key in enumerate(keys) if key not in found}
        for done in self._embed(domain, missing, runner):
            self._cache.put(done)
            found |= done
        trouble = self._cache.trouble
        notes = (
            (*domain.notes, f"the features are not cached: {trouble}") if trouble else domain.notes
        )
        x = np.stack([found[key] for key in keys])
        return dataclasses.replace(domain, x=x, files=None, notes=notes)

    def _embed(
        self, domain: Rows, rows: Mapping[bytes, int], runner: Runner
    ) -> Iterator[dict[bytes, np.ndarray]]:
        assert domain.files
        paths, readers, keys = domain.files.paths, domain.files.readers, list(rows)
        stage, quiet = f"{domain.name}: features", dataclasses.replace(runner, progress=None)

        def unit(group: Sequence[bytes]) -> Unit[Tensor]:
            files = [(f"{domain.name}/{paths[rows[key]]}", readers[rows[key]]()) for key in group]
            call = partial(embed_files, self.embedder, self._weights, files, domain.windows)
            return Unit(stage, call, stored=False)

        groups = _pieces(keys, _IMAGES_A_UNIT)
        done = 0
        for batch in _pieces(groups, _UNITS_A_WORKER * runner.hardware.workers):
            for number, result in quiet.each(list(map(unit, batch))):
                yield dict(zip(batch[number], result.numpy(), strict=True))
                done += len(batch[number])
                if runner.progress:
                    runner.progress(stage, done, len(keys))


def embedding_for(name: str, *domains: Rows) -> ImageFeatures | SentenceFeatures:
    """The pretrained model of this name, for the kind of data that all the domains hold."""
    if all(domain.images for domain in domains):
        return ImageFeatures(name)
    if all(not domain.images and "text" in domain.kinds for domain in domains):
        return SentenceFeatures.named(name)
    every = "both" if len(domains) == 2 else "all"
    raise InputError(
        f"the features {name} need images in {every} domains, or a text column in {every}"
    )


def _pieces(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
