"""Run the tutorial in the current folder. With --write, put what it prints into the page."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

_PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
_STEP = re.compile(r"(?ms)^```(sh|python)\n(.*?)^```\n(?:```text\n(.*?)^```\n)?")
_SHOWN_UP_TO = "  Taken for"
"""The list of columns and the time are left out of the page."""


def _printed(language: str, code: str) -> str:
    program = [sys.executable if language == "python" else "bash", "-c", code]
    environment = os.environ | {"COLUMNS": "100"}
    output = subprocess.run(program, check=True, stdout=subprocess.PIPE, text=True, env=environment)
    lines = output.stdout.partition(_SHOWN_UP_TO)[0].strip().splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _opening(output: str) -> str:
    """Its first paragraph without the figures, whose last digits vary with the processor."""
    return re.sub(r"\d+", "0", output.partition("\n\n")[0].strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write

    def run(step: re.Match[str]) -> str:
        language, code, shown = step.groups("")
        printed = _printed(language, code)
        if not write and _opening(printed) != _opening(shown):
            sys.exit(f"{code}prints\n{printed}where the tutorial shows\n{shown}")
        return f"```{language}\n{code}```\n" + f"```text\n{printed}```\n" * bool(printed)

    page = _STEP.sub(run, _PAGE.read_text())
    if write:
        _PAGE.write_text(page)


if __name__ == "__main__":
    main()
