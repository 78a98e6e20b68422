"""Replace a table's text columns by a pretrained sentence model's embeddings of them."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raydal.cluster.runner import Runner
from raydal.data.domain import Domain
from raydal.data.limits import check_size
from raydal.data.named import cache_folder
from raydal.errors import InputError
from raydal.runs.feature_cache import FeatureCache
from raydal.runs.predictor import Embedder

_TEXTS_A_STEP = 512


class SentenceFeatures:
    """An embedding of texts, by a model of sentence-transformers. It runs in the driver."""

    def __init__(self, name: str) -> None:
        self._model = _loaded(name)
        digest = hashlib.sha256(name.encode())
        for weight in self._model.state_dict().values():
            digest.update(weight.float().cpu().numpy().tobytes())
        self.embedder = Embedder(name=name, sha256=digest.hexdigest(), reads="texts")
        file = f"sentences-{self.embedder.sha256[:16]}.sqlite"
        self._cache = FeatureCache(cache_folder() / "features" / file)

    def __call__(self, domain: Domain, runner: Runner) -> Domain:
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
            vectors = self._model.encode(some, show_progress_bar=False, device=device)
            done = dict(zip(map(keys.__getitem__, some), vectors.astype(np.float32), strict=True))
            self._cache.put(done)
            found |= done
            if runner.progress:
                runner.progress(stage, start + len(some), len(missing))
        return np.stack([found[keys[text]] for text in texts])


def _loaded(name: str) -> Any:
    """The model of this name or folder. Code that comes with it is never run."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            "sentence models need sentence-transformers: pip install sentence-transformers"
        ) from None
    try:
        return SentenceTransformer(name, device="cpu", trust_remote_code=False)
    except Exception as error:
        # The hub's client raises many kinds, which change with its version.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f'cannot load the sentence model "{name}": {cause}') from None
