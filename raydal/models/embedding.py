"""Replace images by a pretrained model's embeddings of them."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from raydal.cluster.runner import Runner
from raydal.data.limits import check_size
from raydal.data.pixels import as_files, decode
from raydal.data.roles import Window
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.machine import cache_folder
from raydal.models.feature_cache import FeatureCache
from raydal.models.sentences import SentenceFeatures
from raydal.nn.blocks import split
from raydal.nn.checkpoints import Tensors
from raydal.nn.devices import on_device
from raydal.nn.fine_tuning import FineTuned
from raydal.nn.pretrained import Embedding, architecture, preparation, pretrained_weights
from raydal.nn.training import in_chunks
from raydal.runs.predictor import Embedder
from raydal.units import Unit

T = TypeVar("T")

_VALUES_A_CHUNK = 1 << 20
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
        _built[key] = Embedding(model.name, weights, model.side, model.frozen)
    return _built[key](decode(name, file, _built[key].side, windows) for name, file in files)


def _through_later_blocks(encoder: Callable[..., FineTuned], maps: np.ndarray) -> np.ndarray:
    x = on_device(maps)
    blocks = encoder(x.shape[1:], width=1).backbone.to(x.device).eval()
    return in_chunks(blocks, x, _VALUES_A_CHUNK).numpy(force=True)


class ImageFeatures:
    """An embedding of images. The driver fetches its weights, so that workers need no network.

    Given a number of `frozen` blocks, it gives their feature maps, for images of this `side` or
    else of the model's own. `encoder` is then the rest of the model, for networks to fine-tune.
    """

    def __init__(
        self,
        name: str,
        frozen: int | None = None,
        side: int | None = None,
        weights: Tensors | None = None,
    ) -> None:
        """`weights` are the model's, if another process has fetched them."""
        self._weights = {
            k: v.contiguous() for k, v in (weights or pretrained_weights(name)).items()
        }
        digest = hashlib.sha256(name.encode())
        for weight in self._weights.values():
            digest.update(weight.numpy().tobytes())
        file = f"{name.replace('/', '-')}-{digest.hexdigest()[:16]}"
        self._shape: tuple[int, ...] = (-1,)
        self.encoder: Callable[..., FineTuned] | None = None
        if frozen is not None:
            model = architecture(name)
            model.load_state_dict(self._weights)
            side = preparation(name, model, side)[1]
            _, back, self._shape = split(model, frozen, side)
            start = dict(back.state_dict())
            self.encoder = partial(FineTuned, name=name, frozen=frozen, side=side, start=start)
            file += f"-frozen{frozen}-side{side}"
        self.embedder = Embedder(name=name, sha256=digest.hexdigest(), frozen=frozen, side=side)
        self._cache = FeatureCache(cache_folder() / "features" / f"{file}.sqlite")

    @classmethod
    def of_run(cls, embedder: Embedder, name: str | None) -> "ImageFeatures":
        """The model that a run was trained with."""
        if (
            found := cls(name or embedder.name, embedder.frozen, embedder.side)
        ).embedder != embedder:
            raise InputError(f"the weights of {embedder.name} have changed since the run")
        return found

    def __call__(self, domain: Rows, runner: Runner) -> Rows:
        domain = as_files(domain)
        check_size(f"{domain.name}'s features", (len(domain), 1, *map(abs, self._shape)))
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
        x = np.stack([found[key].reshape(self._shape) for key in keys])
        return dataclasses.replace(domain, x=x, files=None, notes=notes)

    def completed(self, maps: Rows, runner: Runner) -> np.ndarray:
        """The whole model's (rows, features), from the feature maps of its frozen blocks."""
        assert self.encoder
        call = partial(_through_later_blocks, self.encoder, maps.x)
        ((_, features),) = runner.each([Unit(f"{maps.name}: features", call, stored=False)])
        return features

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
