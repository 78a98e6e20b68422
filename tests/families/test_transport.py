"""The optimal-transport maps, against closed forms."""

import torch
from samples import streams

from raydal.families.transport import barycentric_map, linear_map


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_linear_map_of_one_column_is_the_ratio_of_its_shrunk_spreads():
    source, target = 2 * normal(0, 500, 1), 7 * normal(1, 500, 1) + 3
    ratio = ((target.var(correction=0) + 1) / (source.var(correction=0) + 1)).sqrt()
    mapped = linear_map(source, torch.ones(500), target, streams(1)[0])(source)
    torch.testing.assert_close(mapped, (source - source.mean()) * ratio + target.mean())


def test_transport_finds_a_translation():
    source, shift = normal(0, 1000, 2), torch.tensor([3.0, -1])
    mapped = barycentric_map(source, torch.ones(1000), normal(1, 1000, 2) + shift, streams(1)[0])(
        source
    )
    assert (mapped - source - shift).norm(dim=1).mean() < 0.2
