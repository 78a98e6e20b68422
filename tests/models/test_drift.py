"""What moved between the source and the target, and between the target and new rows."""

import numpy as np
import pytest
import scipy.stats
from samples import codes, population

import raydal

SOURCE = population(0)


def target(seed, rows=1500):
    found = population(seed, rows)
    return found.assign(age=found.age + 1, noise=found.noise**3)


@pytest.fixture(scope="module")
def result():
    return raydal.adapt(SOURCE, target(1), workers=0)


def test_columns_are_ranked_by_their_distance_and_their_importance(result):
    table, moved = result.moved_columns.to_pandas().set_index("column"), target(1)
    assert table.index[0] == "age"
    for name in ("age", "noise"):
        assert table.distance[name] == pytest.approx(
            scipy.stats.ks_2samp(SOURCE[name], moved[name])[0]
        )
    shares = [each.ward.value_counts(normalize=True) for each in (SOURCE, moved)]
    assert table.distance["ward"] == pytest.approx((shares[0] - shares[1]).abs().sum() / 2)
    assert table.distance["noise"] > table.distance["age"]
    assert table.importance["noise"] < table.importance["dose"] / 3
    assert table.bins["dose"][-1] == "(missing)"
    assert table.target_shares["dose"][-1] == pytest.approx(moved.dose.isna().mean())


@pytest.mark.parametrize("rows", [30, 300, 5000])
def test_more_rows_of_the_target_have_not_drifted(result, rows):
    for seed in range(2, 6):
        found = raydal.predict(result, target(seed, rows))
        assert (found.drifted, {"drift", "unfamiliar-rows"} & {*codes(found)}) == (False, set())


@pytest.mark.parametrize("change", [{"age": 9.0}, {"dose": np.nan}], ids=str)
def test_drift_is_said_with_its_column(result, change):
    found = raydal.predict(result, target(2, 200).assign(**change))
    assert found.drifted
    assert f'in "{next(iter(change))}"' in found.warnings[codes(found).index("drift")].message


def test_unfamiliar_rows_are_marked_and_one_row_cannot_show_drift(result):
    rows = target(2, 200)
    rows.loc[:9, "noise"] = 40
    found = raydal.predict(result, rows)
    marks = found.predictions["unfamiliar"].to_numpy()
    assert marks[:10].all()
    assert (found.drifted, found.unfamiliar) == (False, marks.sum())
    assert marks[10:].sum() <= 4
    one = raydal.predict(result, rows[:1])
    assert (one.drifted, one.unfamiliar, "unfamiliar-rows" in codes(one)) == (None, 1, True)


def test_neither_a_wide_target_itself_nor_further_groups_have_drifted():
    def rows(seed, width, groups):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(groups, width)).repeat(400 // groups, 0)
        return x + 0.3 * rng.normal(size=x.shape), (x[:, 0] > 0).astype(int)

    options = {"family": "logistic", "workers": 0}
    wide = raydal.adapt(rows(0, 100, 400), x := rows(1, 100, 400)[0], **options)
    assert raydal.predict(wide, x).drifted is False
    groups = (np.arange(400) // 20,) * 2
    grouped = raydal.adapt(rows(0, 4, 20), rows(1, 4, 20)[0], group=groups, **options)
    assert sum(raydal.predict(grouped, rows(seed, 4, 20)[0]).drifted for seed in range(2, 12)) <= 1
