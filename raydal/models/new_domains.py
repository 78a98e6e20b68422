"""New rows in a run with `--domain` or `--time`: which domains they are of, and what follows."""

from collections.abc import Iterable

import numpy as np

from raydal.data.domains import domains_of
from raydal.data.rows import Rows
from raydal.errors import listed
from raydal.models.predictor import Predictor
from raydal.records import Notice, notices
from raydal.runs.predictor import DomainsRecord


def with_new_domains(predictor: Predictor, batches: Iterable[Rows]) -> Predictor:
    """The predictor with its corrections fitted to each new domain that has rows enough.

    The `batches` have been read by it. A random sample of each domain is kept as they pass.
    """
    record, rng = predictor.record.domains, np.random.default_rng(0)
    assert record
    samples: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for rows in batches:
        numbers = np.asarray(predictor.domain_numbers(rows))
        for name, own, _ in (each for each in domains_of(rows) if numbers[each.rows[0]] < 0):
            keys, x = samples.get(name.casefold(), (np.empty(0), rows.x[:0]))
            keys, x = np.append(keys, rng.random(len(own))), np.vstack([x, rows.x[own]])
            kept = keys.argsort()[: record.most_rows]
            samples[name.casefold()] = keys[kept], x[kept]
    for name, (_, x) in samples.items():
        if len(x) >= record.fewest_rows:
            predictor = predictor.with_new_domain(name, x)
    return predictor


class DomainCount:
    """Notes the domains of new rows, to say which of them the run's estimate does not cover."""

    def __init__(self, record: DomainsRecord) -> None:
        self._record, self._targets = record, set[int]()
        self._new, self._labelled, self._late = (dict[str, int]() for _ in range(3))

    def add(self, rows: Rows, numbers: np.ndarray) -> None:
        known, late_from = self._record.known, self._record.late_from
        for name, own, period in domains_of(rows):
            number = int(numbers[own[0]])
            if not 0 <= number < len(known):
                self._new[name] = self._new.get(name, 0) + len(own)
                if None not in (period, late_from) and (period or 0) > (late_from or 0):
                    self._late[name] = len(own)
            elif known[number].target:
                self._targets.add(number)
            else:
                self._labelled[name] = len(own)

    @property
    def other_domains(self) -> list[str]:
        """The domains that were no target of the run."""
        return [*self._new, *self._labelled]

    @property
    def only_some_targets(self) -> bool:
        """Whether the rows are of only some targets, and so may well differ from the whole."""
        targets = sum(each.target for each in self._record.known)
        return not self.other_domains and len(self._targets) < targets

    def notices(self) -> list[Notice]:
        record, new, late = self._record, [*self._new], [*self._late]
        few = [name for name, rows in self._new.items() if rows < record.fewest_rows]
        return notices(
            {
                "new-domains": new
                and f"the run has no estimate for {listed(new)}, which it has not seen. To get an "
                "estimate, and corrections that are fitted to these rows, run adapt with them as "
                "the target",
                "uncorrected-domains": record.for_new
                and few
                and f"{listed(few)}: under {record.fewest_rows} rows cannot show a domain's scale "
                "or class shares, so these rows go without that correction. Predict more at once",
                "much-later": late
                and f"{listed(late)}: these rows are much later than anything that was measured, "
                f'since the labels end with "{record.last_labelled}". Run adapt with newer labels',
            }
        )
