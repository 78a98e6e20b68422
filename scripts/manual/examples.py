"""Run the examples of the README and the guides, and compare their output with the pages.

With --write, put the output into the pages instead, and draw the pictures again.

A page's `sh` and `python` blocks run in order, each in its own process, in a new folder. A `shell`
block is not run. A `text` block directly below a block shows its output: as many paragraphs of it
as the page shows now, or all of it if the `text` block is empty.

A block that starts with the comment "# Write FILES" or "# Save as FILE" makes input files. It also
runs before any other page whose examples name one of those files.
"""

import argparse
import difflib
import math
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
GUIDES = ("tutorial", "domains", "monitoring", "regression", "certify", "tune", "clusters")
PAGES = {"README": ROOT / "README.md"} | {name: ROOT / f"docs/{name}.md" for name in GUIDES}

_BLOCK = re.compile(r"(?ms)^```(sh|python|yaml)\n(.*?)^```\n(?:\n?```text\n(.*?)^```\n)?")
_FILE = re.compile(r"[\w-]+\.(?:csv|yaml)")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_WIDTH = 100
_LEAST_SIMILARITY = 0.85
"""On another processor a borderline remark, such as an alert, may come or go."""
_TOLERANCE = 0.15
"""The relative change that is allowed in the figures of an output's first line."""


class Example(NamedTuple):
    """One block of a page."""

    language: str
    code: str
    shown: str | None
    """The output that the page shows, or None if it shows none."""

    @property
    def makes(self) -> list[str]:
        """The input files that this block makes."""
        comment = self.code.partition("\n")[0]
        return _FILE.findall(comment) if comment.startswith(("# Write", "# Save as")) else []

    def run(self, folder: Path, environment: Mapping[str, str]) -> str:
        """Run the block in `folder`, and return its standard output."""
        if self.language == "yaml":
            (folder / self.makes[0]).write_text(self.code)
            return ""
        program = [sys.executable, "-c"] if self.language == "python" else ["bash", "-ec"]
        done = subprocess.run(
            [*program, self.code],
            cwd=folder,
            env={**environment, "COLUMNS": str(_WIDTH)},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{self.code}ended with status {done.returncode}:\n{done.stderr}")
        return done.stdout


def examples(page: str) -> list[Example]:
    """The blocks of a page, in order."""
    return [Example(*found.groups()) for found in _BLOCK.finditer(PAGES[page].read_text())]


def inputs(own: list[Example]) -> list[Example]:
    """The blocks of other pages that make the files which the blocks `own` need."""
    named = {name for each in own for name in _FILE.findall(each.code)}
    missing = named - {name for each in own for name in each.makes}
    makers = [each for page in PAGES for each in examples(page) if missing & set(each.makes)]
    return [*inputs(makers + own), *makers] if makers else []


def own_environment() -> dict[str, str]:
    """This process's environment, with the `raydal` command of this Python first on the path."""
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def excerpt(printed: str, shown: str) -> str:
    """The start of the output `printed`, with as many paragraphs as `shown` has, for a page."""
    lines = [
        textwrap.fill(line, _WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
        if len(line) > _WIDTH
        else line
        for line in map(str.rstrip, printed.strip("\n").splitlines())
    ]
    paragraphs = "\n".join(lines).split("\n\n")
    return "\n\n".join(paragraphs[: shown.count("\n\n") + 1 if shown else None]) + "\n"


def agrees(printed: str, shown: str) -> bool:
    """Whether two outputs have nearly the same words, and nearly the same leading figures."""
    words = [_NUMBER.sub("0", each).split() for each in (printed, shown)]
    if difflib.SequenceMatcher(None, *words, autojunk=False).ratio() < _LEAST_SIMILARITY:
        return False
    first_lines = [each.partition("\n")[0] for each in (printed, shown)]
    figures = [[float(n.replace(",", "")) for n in _NUMBER.findall(each)] for each in first_lines]
    # A figure that is one digit longer can push the last one onto the next line.
    pairs = zip(*figures, strict=False)
    return all(math.isclose(a, b, rel_tol=_TOLERANCE, abs_tol=0.03) for a, b in pairs)


def run(page: str, folder: Path) -> list[Example]:
    """Run a page in `folder`, and return its blocks with the output that they should show."""
    blocks, environment, printed = examples(page), own_environment(), {}
    # The README's other commands repeat the guides'. The tests of installing run them.
    to_run = [each for each in blocks if page != "README" or each.shown is not None]
    for each in [*inputs(to_run), *to_run]:
        printed[each] = each.run(folder, environment)
    return [
        each if each.shown is None else each._replace(shown=excerpt(printed[each], each.shown))
        for each in blocks
    ]


def differences(page: str, fresh: list[Example]) -> list[str]:
    """A description of each output on the page that does not agree with the `fresh` one."""
    return [
        f"{old.code}prints\n{new.shown}where {PAGES[page].name} shows\n{old.shown}"
        for old, new in zip(examples(page), fresh, strict=True)
        if not agrees(new.shown or "", old.shown or "")
    ]


def write(page: str, fresh: list[Example]) -> None:
    """Replace the outputs on the page by the `fresh` ones."""
    remaining = iter(fresh)

    def block(_: re.Match[str]) -> str:
        language, code, shown = next(remaining)
        output = "" if shown is None else f"\n```text\n{shown}```\n"
        return f"```{language}\n{code}```\n{output}"

    PAGES[page].write_text(_BLOCK.sub(block, PAGES[page].read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pages", nargs="*", help=f"any of {', '.join(PAGES)}; by default all")
    parser.add_argument("--write", action="store_true", help="rewrite the outputs and pictures")
    parser.add_argument("--keep", type=Path, help="keep each page's files under this folder")
    arguments, stale = parser.parse_args(), []
    if unknown := [page for page in arguments.pages if page not in PAGES]:
        parser.error(f"there is no page {unknown[0]}: choose from {', '.join(PAGES)}")
    with tempfile.TemporaryDirectory() as scratch:
        for page in arguments.pages or PAGES:
            started, folder = time.monotonic(), Path(arguments.keep or scratch, page)
            folder.mkdir(parents=True)
            fresh = run(page, folder)
            if arguments.write:
                import pictures

                write(page, fresh)
                pictures.draw(page, folder)
            else:
                stale += differences(page, fresh)
            print(f"{page}: {time.monotonic() - started:.0f} s", flush=True)
    sys.exit("\n".join(stale) or None)


if __name__ == "__main__":
    main()
