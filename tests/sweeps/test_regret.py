import pytest

from raydal.sweeps.regret import accuracies, regrets
from raydal.sweeps.summary import FamilyScores, Result

A = FamilyScores(family="a", womp=0.2, entropy=0.5, infomax=1.0, agreement=0.9, oracle_accuracy=0.8)
B = FamilyScores(family="b", womp=0.4, entropy=0.1, infomax=1.2, agreement=0.7, oracle_accuracy=0.5)


def result(name, *families, **more):
    where = {"name": name, "data_set": name[0], "source": "s", "target": "t", "repeat": 0}
    return Result(**where, family="any", oracle_accuracy=0.6, families=[*families], **more)


def losses(*results):
    return {
        name: (round(mean.value, 6), round(worst, 6))
        for name, (mean, worst, _) in regrets(results).items()
    }


@pytest.mark.parametrize("runs", [[result("x", A, B)], [result("x", A), result("x", B)]])
def test_each_score_loses_what_its_choice_lacks_to_the_best_family(runs):
    right, wrong = (0, 0), (0.3, 0.3)
    assert losses(*runs) == {
        "WOMP": right,
        "entropy": wrong,
        "InfoMax": wrong,
        "the ensemble's vote": right,
    }
    assert {name: mean.value for name, mean in accuracies(runs).items()} == {"a": 0.8, "b": 0.5}


def test_each_data_set_counts_once_and_a_family_without_a_score_is_not_chosen():
    unscored = A.model_copy(update={"womp": None})
    assert losses(result("x1", A, B), result("x2", A, B), result("y", unscored, B))["WOMP"] == (
        0.15,
        0.3,
    )


def test_one_family_and_runs_with_target_labels_are_no_contest():
    assert losses(result("x", A), result("y", B), result("z", A, B, labels=50)) == {}
