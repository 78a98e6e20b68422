"""The few lines with which every result opens: on the terminal, in a notebook and on its page."""

import html
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

from raydal.errors import printable
from raydal.runs.summaries import Summary

Tone = Literal["good", "bad", "open"]


class Answer(NamedTuple):
    answer: str
    trust: str
    why: str
    next: str
    command: str = ""
    """What to run for `next`."""
    tone: Tone = "open"

    def lines(self) -> list[tuple[str, str]]:
        """Each line's heading and text."""
        lines = zip(("Answer", "Trust", "Why", "Next", ""), self[:5], strict=True)
        return [(heading, text) for heading, text in lines if text]

    def as_text(self) -> str:
        headed = (f"{heading + ':' * bool(heading):8}{text}" for heading, text in self.lines())
        return "\n".join(map(printable, headed))

    def as_html(self, notes: Sequence[str]) -> str:
        """A table for a notebook, whose own style may align cells to the right."""
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (
            f"<tr>{cell('th', heading)}{cell('td', html.escape(printable(text)))}</tr>"
            for heading, text in [*self.lines(), *(("Note", sentence(note)) for note in notes)]
        )
        return f'<table class="tex2jax_ignore">{"".join(rows)}</table>'


class Names(NamedTuple):
    """What a command calls the run and its inputs, as the user typed them where that is known."""

    run: str = "RUN"
    inputs: tuple[str, ...] = ()

    def input(self, place: int, recorded: str) -> str:
        return self.inputs[place] if self.inputs else recorded


def label_flag(summary: Summary) -> list[str]:
    """What names the run's column of labels in another command."""
    names = [each.name for each in summary.columns if each.kind == "label"]
    return ["--label", names[0]] if names and names[0] != "label" else []


def command(*words: object) -> str:
    return shlex.join(["raydal", *map(str, words)])


def sentence(text: str) -> str:
    """`text` with a capital and a full stop."""
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."
