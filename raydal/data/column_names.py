"""What a column's name says about its cells. No name decides alone: the cells must agree."""

import re

from raydal.data.dates import Tense

_EVENT = (
    "start|end|event|visit|born|created|updated|modified|logged|recorded|admitted|discharged"
    "|opened|closed|started|ended|posted|issued|joined|registered"
)
_AMOUNT = r"\b(at|on|to|per|since|until|before|after|from|by) "
"""A date's word after one of these names an amount, as in "salary at start date"."""


def _has(name: str, pattern: str) -> bool:
    """Search the words of a name, so that `visitDate` and `visit_date2` are "visit date"."""
    words = re.findall(r"[^\W\d_]+|[#№]", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(re.search(pattern, " ".join(words)))


def is_index(name: str) -> bool:
    """Whether it is named as pandas and R name their row labels."""
    return bool(re.search(r"(?i)^(index|row|key|unnamed(: ?\d+| 1))$|^__index_level_", name))


def is_id(name: str) -> bool:
    return bool(re.search(r"(?i:(^|[\W_])(id|uuid|idx)$)|[a-z]I[Dd]$", name))


def may_be_id(name: str) -> bool:
    """Such as `record_no`, but also `platelet_number`."""
    numbered = r"\b(no|nr|num|number|serial|seq|sequence|record|ref|key|mrn|sn)$|[#№]"
    return _has(name, rf"{numbered}|^(patient|subject|case|customer|order|invoice|ticket)$")


def is_date(name: str) -> bool:
    dated = r"\b(\w*(?<!up)(?<!i)date|date\w*|dob|\w*datum|fecha)\b"
    return _has(name, dated) and not _has(name, _AMOUNT)


def may_be_date(name: str) -> bool:
    """Such as `created_at`, but also `time`, which may count seconds."""
    timed = rf"^(({_EVENT}) )?(day|time|when)$|^({_EVENT})$|\b(at|on|dt|ts|time ?stamp)$"
    return _has(name, timed) and not _has(name, _AMOUNT)


def is_duration(name: str) -> bool:
    return _has(name, r"\b(duration|elapsed|length|runtime|wait\w*|delay|spent|taken)\b")


def tense(name: str) -> Tense:
    if _has(name, r"birth|\b(born|dob)\b"):
        return "past"
    return "future" if _has(name, r"expir|matur|\b(due|until)\b") else "any"
