"""Independent random streams, each named by a path such as (seed, family, index)."""

import hashlib
import json


def derive(seed: int, *path: str | int) -> int:
    """The seed of the stream at `path`. The hash is one-way, so it gives away no sibling."""
    digest = hashlib.sha256(json.dumps([seed, *path]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
