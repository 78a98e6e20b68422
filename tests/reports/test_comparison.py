from pathlib import Path

import pytest
from samples import certify, clusters, population

import raydal
from raydal.cli.main import main

pytestmark = pytest.mark.usefixtures("blank_pages")


def adapt(out, **options):
    return raydal.adapt(population(0, 300), population(1, 200), workers=0, out=out, **options)


def test_runs_are_compared_by_what_differs_and_by_their_figures(capsys):
    runs = [adapt("a"), adapt("[b]<i>", seed=1, family="logistic")]
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    comparison = raydal.report("a", "[b]<i>")
    table = comparison.table.to_pydict()
    assert [*table][:3] == ["run", "families", "seed"]
    assert (table["seed"], table["families"][1]) == ([0, 1], "logistic")
    assert table["metric_estimate"] == [run.metric_estimate for run in runs]
    assert "[b]&lt;i&gt;" in comparison._repr_html_()
    assert main(["report", "a", "[b]<i>"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["run", "a", "[b]<i>"] in lines and ["seed", "0", "1"] in lines
    assert ["oracle_metric", *(f"{run.oracle_metric:.3f}" for run in runs)] in lines
    assert before == {path: path.read_bytes() for path in before}


def test_runs_of_other_jobs_data_and_formats_say_so():
    certificate = certify(clusters(0), {"rival": False}, out="c")
    old = Path(__file__).parents[1] / "fixtures/format-2/adapt-labels"
    table = raydal.report("c", old).table.to_pydict()
    assert (table["job"], table["verdict"]) == (["certify", "adapt"], [certificate.verdict, None])
    assert table["target_labels"] == [None, 20] and len(set(table["data"])) == 2
