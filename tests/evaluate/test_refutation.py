import pytest
import scipy.stats
import torch
from raydal.ensemble.ensemble import MemberId
from raydal.few_labels.refutation import without_refuted
from samples import flawless

from raydal.evaluate.evaluation import Ensemble
from raydal.evaluate.labels import Labelled
from raydal.evaluate.measured import premise_check
from raydal.evaluate.worst_case import WorstCaseSet

TRUTH = torch.arange(400) % 2
LABELLED = Labelled(torch.arange(60), TRUTH[:60], 60, "drawn", None, 0, [], torch.arange(60), 60)


def ensemble(*wrong_in_ten):
    """Members with a tenth wrong of 200 source rows, and so many of each ten target rows."""
    labels = torch.stack([TRUTH ^ (torch.arange(400) % 10 < wrong) for wrong in wrong_in_ten])
    each = torch.ones(len(labels)).double()
    members = flawless(torch.eye(2)[labels])._replace(
        source_error=each / 10, source_rows=each * 200
    )
    worst = WorstCaseSet.of_methods(members, torch.arange(len(labels)), torch.ones(2) / 2, "")
    return Ensemble("", [MemberId("f", f"m{n}") for n in range(len(labels))], worst, [])


def test_a_refuted_member_is_struck_out_and_the_floor_rises_but_holds():
    before = ensemble(1, 0, 6)
    after = without_refuted(before, LABELLED)
    assert after.refuted_names() == ["m2"]
    predicted = before.worst_case.labels[0]
    assert before.worst_case.floor(predicted) < 0.4 < 0.6 < after.worst_case.floor(predicted) < 0.9


@pytest.mark.parametrize("wrong", [1, 2, 3, 6])
def test_the_premise_is_judged_by_fishers_exact_test(wrong):
    table = [[6 * wrong, 60 - 6 * wrong], [20, 180]]
    p = scipy.stats.fisher_exact(table, alternative="greater").pvalue
    expected = True if p > 0.1 else None if p > 0.025 else False
    assert premise_check(ensemble(wrong, 9).worst_case, LABELLED).passed is expected
