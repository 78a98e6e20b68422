"""The manual: the guides' examples as they stand, and the other pages' on small stand-ins."""

import doctest
import inspect
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
import timm
from samples import clusters, pictures, rescaled, shifted, table, tiny_jobs

import examples
import raydal
from raydal.alignment.job import AlignSettings
from raydal.api.demo import PRESETS as DEMO_PRESETS
from raydal.certification.settings import CertifySettings
from raydal.cli.commands import app
from raydal.cli.main import main
from raydal.families.settings import AdaptSettings
from raydal.invariance.settings import InvariantSettings
from raydal.settings import flattened

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
WITH_OWN_TESTS = {f"{page}.md" for page in (*examples.PAGES, "architecture", "serving")}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)```", PAGES[page].read_text())


def with_blocks(language):
    return [page for page in PAGES if blocks(page, language) and page not in WITH_OWN_TESTS]


@pytest.fixture
def stand_ins(monkeypatch, coral):
    create = timm.create_model
    tiny_jobs(monkeypatch)

    def images(folder):
        x, labels = clusters(0, 200)
        return np.tile(x.reshape(-1, 2, 2), (4, 4)) + 3, labels

    demo = {"adapt.map.dim": 3, "adapt.seeds": 1, "certify.dim": 2, "certify.rival": False}
    demo |= {"certify.augment": 600}
    demo |= {"adapt.womp.steps": 20, "adapt.classifier.steps": 20, "adapt.network.steps": 20}
    monkeypatch.setitem(DEMO_PRESETS, "quick", partial(DEMO_PRESETS["quick"]().changed, demo))
    monkeypatch.setattr(
        timm, "create_model", lambda name, **more: create("test_resnet", num_classes=0)
    )
    for name in ("mnist", "colored-mnist:red", "colored-mnist:green"):
        monkeypatch.setitem(raydal.data.named.NAMED, name, images)
    for seed, name in enumerate(["source", "target", "new", "site_a", "site_b", "site_c"]):
        frame = table(*clusters(seed, 300)).rename(columns={"label": "diagnosis"})
        frame.to_csv(f"{name}.csv", index=False)
        labels = frame.diagnosis
        votes = {"label": labels, "forest": labels.mask(frame.x2 > 2, 0), "net": labels}
        frame[[]].assign(**votes).to_csv(f"{name}_predictions.csv", index=False)
    Path("pairs.csv").write_text("name,source,target\nfirst,labelled.csv,labelled.csv\n")
    table(*clusters(0, 100)).to_csv("labelled.csv", index=False)
    np.save("old.npy", old := clusters(0, 300)[0]), np.save("new.npy", old[:, ::-1])
    pd.DataFrame({"a": range(30), "b": range(30)}).to_csv("same_items.csv", index=False)
    Path("my_module.py").write_text(coral)
    pictures("photos"), pictures("paintings", seed=1)


@pytest.mark.parametrize("page", with_blocks("sh"))
def test_the_commands_run(page, stand_ins, capsys):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "raydal":
            assert main(words) == 0, f"{line}: {capsys.readouterr().err}"
        else:
            assert (ROOT / program).is_file()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "shell")])
def test_the_commands_that_are_not_run_have_real_flags_and_scripts(page):
    """They need a cluster, a download or much time. tests/cluster/ runs such jobs on clusters."""
    for line in "".join(blocks(page, "shell")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if "raydal" in words and "pip" not in words:
            assert app.parse_args(words[words.index("raydal") + 1 :], exit_on_error=False)
        for script in (word for word in words if word.startswith("scripts/")):
            assert (ROOT / script).is_file()


@pytest.mark.parametrize("page", with_blocks("python"))
def test_the_code_runs(page, stand_ins):
    (x, y), (x_target, truth) = shifted()
    names = {"X_source": x, "y_source": y, "X_target": x_target, "ask_an_expert": truth.item}
    for block in blocks(page, "python"):
        exec(block, names)
    if "mapper" in names:
        assert raydal.certify(x, mapper=names["mapper"]).trials["operator_error"].null_count == 0


@pytest.mark.parametrize(
    "name",
    [name for name in raydal.__all__ if inspect.isfunction(getattr(raydal, name))]
    + ["AdaptClassifier", "AdaptRegressor"],
)
def test_the_docstrings_example_gives_what_it_shows(name, stand_ins):
    (x, y), (x_target, _) = rescaled(
        6000 if name in ("certify", "second_moment_conditions") else 600
    )
    names = {"raydal": raydal, "X_source": x, "y_source": y, "X_target": x_target}
    text = getattr(raydal, name).__doc__
    if '"run"' in text:
        raydal.adapt((x, y), x_target, family="ranked", out="run")
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0


def test_the_family_in_the_docs_is_short(coral):
    assert len(coral.splitlines()) <= 20


def edited_copy(*insertions):
    """A copy of the package in the current folder, with each (file, text, before) inserted."""
    shutil.copytree(ROOT / "raydal", "raydal")
    for file, text, before in insertions:
        source = Path(file).read_text()
        assert before in source
        Path(file).write_text(source.replace(before, f"{text}\n{before}", 1))


def run_on_clusters(program):
    x, labels = clusters(0, 6000)
    np.savez("data.npz", x=x, labels=labels)
    start = "import numpy as np, raydal\nx, y = np.load('data.npz').values()\n"
    subprocess.run([sys.executable, "-c", start + textwrap.dedent(program)], check=True)


def test_a_metric_and_a_family_are_added_in_one_file_each_as_the_architecture_says():
    recipe = r"(?s)`(\S+)`,\s+above\s+`(\w+)`:\s+```python\n(.*?)```\s+Then add the entry `(.*?)`"
    metric, family = re.findall(recipe, PAGES["architecture.md"].read_text())
    edited_copy(
        (metric[0], metric[2], "METRICS = {"),
        (metric[0], metric[3], '    "accuracy": Metric'),
        (family[0], family[2], "FAMILIES: list"),
        (family[0], family[3], "    BoostedTrees(),"),
    )
    run_on_clusters("""
        from sklearn.metrics import recall_score
        options = {"family": "ranked-forest", "metric": "worst-recall", "workers": 0}
        moved = raydal.adapt((x[:900], y[:900]), (np.exp(x[-900:]) + 9, y[-900:]), **options)
        assert moved.oracle_accuracy > 0.9 > moved.oracle_source_only_accuracy
        worst = recall_score(y[-900:], moved.predictions["label"], average=None).min()
        assert abs(moved.oracle_metric - worst) < 1e-9
    """)


def test_a_mapper_is_added_as_the_architecture_says():
    page, settings = PAGES["architecture.md"].read_text(), "raydal/certification/settings.py"
    ((file, code),) = re.findall(r"(?s)Write `(\S+)`:\s+```python\n(.*?)```", page)
    (field,) = re.findall(r"`(procrustes: .*?)`", page)
    imported = "from raydal.certification.procrustes import ProcrustesMapper"
    edited_copy(
        (settings, f"    {field}", "    moments:"), (settings, imported, "from raydal.settings")
    )
    Path(file).write_text(textwrap.dedent(code))
    run_on_clusters("""
        found = raydal.certify(x[:, :2], mapper="procrustes", restarts=8, workers=0)
        assert found.verdict == "identifiable"
    """)


def test_the_architecture_names_only_code_that_exists():
    names = re.findall(r"`([\w./]+)`", PAGES["architecture.md"].read_text())
    packages = {path.name for path in (ROOT / "raydal").iterdir() if path.is_dir()}
    paths = [n for n in names if n.split("/")[0] in packages and "/" in n]
    dotted = [n for n in names if n.split(".")[0] in packages and n.count(".") == 2]
    assert len(paths) > 20 and len(dotted) > 10
    assert [path for path in paths if not (ROOT / "raydal" / path).exists()] == []
    for name in dotted:
        assert pkgutil.resolve_name(f"raydal.{name}")


@pytest.mark.slow
@pytest.mark.parametrize("page", examples.GUIDES)
def test_a_guide_prints_what_it_shows(page):
    stale = examples.differences(page, examples.run(page, Path.cwd()))
    assert not stale, "\n".join([*stale, "Run scripts/manual/examples.py --write"])


def test_an_output_may_differ_in_its_last_digits_but_not_in_its_words_or_its_answer():
    shown = "Estimated accuracy: 96%, with a 90% range of 83% to 100%.\nTrust: Supported.\n"
    assert examples.agrees(shown.replace("96", "95").replace("100", "99"), shown)
    assert not examples.agrees(shown.replace("96", "64"), shown)
    assert not examples.agrees(shown.replace("Supported", "Doubtful, since a check failed"), shown)


def test_the_readme_shows_the_tutorials_output():
    assert blocks("tutorial.md", "text")[0].startswith(blocks("README.md", "text")[0])


def installed_from(origin):
    """The environment of a raydal that pip installed from a wheel or a git URL, in this folder."""
    source, home = Path("source").absolute(), Path("installed").absolute()
    shutil.copytree(ROOT / "raydal", source / "raydal")
    for path in [*filter(Path.is_file, ROOT.glob("[!.]*")), ROOT / ".gitignore"]:
        shutil.copy(path, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if origin == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", "wheels", source], check=True)
        (package,) = Path("wheels").glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "raydal"]):
            subprocess.run([*git, *step], check=True, capture_output=True)
        package = f"git+{source.as_uri()}"
    subprocess.run([*pip, "install", *offline, "--target", home, package], check=True)
    path = f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PYTHONPATH": str(home), "PATH": path}


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_readmes_examples_run_when_installed_outside_the_checkout(origin):
    environment, own = installed_from(origin), examples.examples("README")
    where = examples.Example("python", "import raydal; print(raydal.__file__)", None)
    assert where.run(Path.cwd(), environment).startswith(environment["PYTHONPATH"])
    for each in examples.inputs(own):
        # The guides' own tests use all of the flights.
        fewer = each.code.replace("sample(6_000", "sample(1_500")
        each._replace(code=fewer).run(Path.cwd(), environment)
    for each in own:
        printed = each.run(Path.cwd(), environment)
        assert Path(each.code.split()[-1], "report.html").is_file()
        assert not each.shown or examples.agrees(examples.excerpt(printed, each.shown), each.shown)


def test_the_pages_show_exactly_the_pictures_that_there_are():
    shown = re.findall(r"!\[.*?\]\((?:docs/)?(.*?)\)", "".join(map(Path.read_text, PAGES.values())))
    assert set(shown) == {str(p.relative_to(ROOT / "docs")) for p in ROOT.glob("docs/**/*.png")}


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_the_links_into_the_manual_lead_somewhere(page):
    """mkdocs checks the links within the manual, but does not see these pages."""
    for file, anchor in re.findall(r"\]\((docs/[\w.]+)#?([\w-]*)\)", PAGES[page].read_text()):
        assert (ROOT / file).is_file()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", (ROOT / file).read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles]


def test_the_reference_pages_are_current():
    stale = [name for name, text in reference.pages().items() if PAGES[name].read_text() != text]
    assert not stale, f"{stale} are out of date: run scripts/manual/reference.py"


def test_the_reference_explains_every_field():
    assert [line for line in reference.fields().splitlines() if line.endswith("|  |")] == []


def test_the_reference_explains_every_setting():
    lines = reference.settings().splitlines()
    rows = {line.split("`")[1]: line for line in lines if "`" in line}
    for each in (CertifySettings(), AdaptSettings(), InvariantSettings(), AlignSettings()):
        assert set(flattened(each.model_dump())) <= set(rows)
    assert [key for key, line in rows.items() if line.endswith("|  |")] == []
    assert rows["cnn.steps"].startswith("| `cnn.steps` | 3000 | 10000 |")
