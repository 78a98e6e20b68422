"""Small CSV files for the tests of the readers."""

from pathlib import Path
from types import SimpleNamespace

from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.features import coding_choice

TIDY = "id,a,b,label\nx,1.5,-2000,cat\ny,3,4.25,dög\nz,5,6,cat\n"


def put(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def pair(source, target):
    """The two domains as numbers, and how their columns matched."""
    domains, codings, columns, match = coding_choice.pair(source, target)
    source, target = (coding(domain) for coding, domain in zip(codings, domains, strict=True))
    return SimpleNamespace(source=source, target=target, columns=columns, match=match)


def both(source, target, **request):
    return read_pair(put(source, "s.csv"), put(target), Request(**request), Path())


ROWS = [(n * 7 % 12 + 0.5, n * 5 % 12 + 0.25, n % 2) for n in range(12)]


def lines(form, header=""):
    return header + "".join(
        form.format(n=n + 1, a=a, b=b, y=y) + "\n" for n, (a, b, y) in enumerate(ROWS)
    )
