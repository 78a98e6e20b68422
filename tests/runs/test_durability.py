"""Checkpoints, resumed runs and the run folder's guards, in this process."""

import errno
import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from samples import SMALL_INVARIANT, adapt, certify, clusters, codes, matched, results, shifted
from torch import nn

import raydal
from raydal import InputError, JobError
from raydal.certification.mappers import AdversarialMapper
from raydal.families import adda
from raydal.nn.backbones import BACKBONES, cnn
from raydal.nn.checkpoints import Paused

pytestmark = pytest.mark.usefixtures("blank_pages")

AT_ONCE = {"checkpoint_seconds": 0}
LONG = {"mlp.steps": 150, "cnn.steps": 70, "divergence.steps": 70, "womp.steps": 130}
MAPPER = {"adversarial.steps": 140, "adversarial.divergence.steps": 70, "rival": False}
MAPPER |= {"adversarial.copies": 2, "adversarial.refine.steps": 70}


def images(seed):
    x, labels = clusters(seed, 120)
    return np.tile(x.reshape(-1, 2, 2), (4, 4)) + 3, labels


def invariant(settings):
    more = {"steps": 140, "batch": 4, "labelled_batch": 4, "vat.weight": 1, "mixup": 1}
    return raydal.invariant(
        images(0), images(1), critic="class", workers=0, settings=SMALL_INVARIANT | more | settings
    )


JOBS = {
    "adda and map": lambda more: adapt(*shifted(), ["mlp", "map"], LONG | more, seeds=2),
    "matched": lambda more: matched(clusters(0), clusters(1), ["shared", "self-trained"], more),
    "images": lambda more: adapt(images(0), images(1), ["cnn", "shared"], LONG | more, seeds=1),
    "mapper": lambda more: certify(clusters(0), MAPPER | more, mapper="adversarial", restarts=2),
    "invariant": invariant,
}


@pytest.mark.parametrize("name", JOBS)
def test_pausing_at_every_chance_changes_no_digit(name, monkeypatch):
    pauses, pause = [], Paused.__init__
    monkeypatch.setattr(Paused, "__init__", lambda *given: pauses.append(1) or pause(*given))
    monkeypatch.setitem(
        BACKBONES, "cnn", lambda shape, width: nn.Sequential(cnn(shape, width), nn.Dropout(0.3))
    )
    whole = JOBS[name]({})
    assert not pauses
    state = torch.get_rng_state()
    paused = JOBS[name](AT_ONCE)
    assert len(pauses) >= 2
    assert results(paused) == results(whole)
    assert paused._run.tables == whole._run.tables
    assert torch.get_rng_state().equal(state)


def test_an_interrupted_unit_goes_on_from_its_checkpoint(monkeypatch):
    def run(**options):
        return adapt(*shifted(), "mlp", LONG | AT_ONCE, seeds=1, **options)

    def interrupt(stage, done, total):
        if (stage, done) == ("mlp: members", 140):
            raise KeyboardInterrupt

    whole, steps, back = run(), [], adda.Adda.manual_backward
    with pytest.raises(KeyboardInterrupt):
        run(out="run", progress=interrupt)
    monkeypatch.setattr(
        adda.Adda, "manual_backward", lambda *given: steps.append(1) or back(*given)
    )
    assert results(run(out="run")) == results(whole)
    assert len(steps) == 150 - 128
    assert not list(Path("run/units").glob("*checkpoint*"))


KILLED = """
import os, signal, sys
from pathlib import Path
import samples

def progress(stage, done, total):
    if len([*Path("run/units").glob("*.safetensors")]) >= 6:
        os.kill(os.getpid(), signal.SIGKILL)

getattr(samples, sys.argv[1])(workers=0, out="run", progress=progress)
"""


@pytest.mark.slow
@pytest.mark.parametrize("job", [samples.default_tables, samples.every_table_network])
def test_a_killed_job_goes_on_to_the_same_result(job):
    path = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", KILLED, job.__name__]
    assert (
        subprocess.run(command, env=os.environ | {"PYTHONPATH": path}).returncode == -signal.SIGKILL
    )
    resumed = job(workers=0, out="run")
    assert resumed.units.reused >= 6
    assert resumed.units.computed
    assert samples.whole_result(resumed) == samples.whole_result(job(workers=0))


@pytest.mark.parametrize(("first", "then"), [(8, 16), (5, 9)])
def test_more_seeds_train_only_the_new_ones(first, then, monkeypatch):
    trained, train = [], adda.train_adda
    monkeypatch.setattr(
        adda, "train_adda", lambda *given: trained.append(len(given[5])) or train(*given)
    )
    few, more = (adapt(*shifted(), "mlp", seeds=count, out="run") for count in (first, then))
    assert sum(trained) == then
    assert [m.divergence for m in more.models[:first]] == [m.divergence for m in few.models[:first]]


@pytest.mark.parametrize(
    "spoil", [lambda b: b[:-9], lambda b: b"", lambda b: b[:-200] + bytes(200)]
)
def test_a_damaged_unit_is_noticed_and_computed_again(spoil):
    whole = adapt(*shifted(), "mlp", out="run")
    path = max(Path("run/units").iterdir(), key=os.path.getsize)
    path.write_bytes(spoil(path.read_bytes()))
    again = adapt(*shifted(), "mlp", out="run")
    assert (again.units.computed, again.models) == (1, whole.models)
    assert "damaged-units" in codes(again)


def test_a_full_disk_loses_nothing_finished(monkeypatch):
    def fill_after(files):
        room = iter(range(files))

        def fsync(descriptor):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)

    first = adapt(*shifted(), "mlp", seeds=2, out="run")
    # Among the units, and then among the results.
    for files in (3, 4):
        fill_after(files)
        with pytest.raises(JobError, match=r"^cannot write run/\S+: No space left on device$"):
            adapt(*shifted(), "mlp", seeds=4, out="run")
        assert raydal.load("run").predictions == first.predictions
        assert not list(Path("run").rglob("*.partial"))
    fill_after(100)
    assert adapt(*shifted(), "mlp", seeds=4, out="run").units.computed == 0


def test_a_folder_in_use_is_refused():
    refusals, other = [], adapt(*shifted(), "mlp", seeds=2)

    def intrude(stage, done, total):
        for attempt in (lambda: adapt(*shifted(), "mlp", out="run"), lambda: other.save("run")):
            if len(refusals) < 2:
                with pytest.raises(InputError, match="run is in use by another raydal"):
                    attempt()
                refusals.append(1)

    first = adapt(*shifted(), "mlp", out="run", progress=intrude)
    assert (len(refusals), raydal.load("run")) == (2, first)


def test_what_a_killed_driver_left_is_cleared_and_a_refused_job_leaves_nothing():
    Path("run").mkdir()
    Path("run/.job.json.12.partial").touch()
    adapt(*shifted(), "mlp", out="run")
    assert not list(Path("run").glob("*.partial"))
    with pytest.raises(InputError, match="cannot use an address"):
        adapt(*shifted(), "mlp", out="a/b", address="127.0.0.1:1")
    assert not Path("a").exists()


def test_a_group_that_does_not_fit_in_memory_is_split(monkeypatch):
    train, fits = adda.train_adda, 1
    singly = adapt(*shifted(), "mlp", {"group_size": 1})

    def cramped(*given):
        if len(given[5]) > fits:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return train(*given)

    monkeypatch.setattr(adda, "train_adda", cramped)
    split = adapt(*shifted(), "mlp", {"group_size": 3})
    assert split.models == singly.models
    assert "groups-split" in codes(split)
    fits = 0
    with pytest.raises(JobError, match="out of GPU memory, even with one model"):
        adapt(*shifted(), "mlp")


def test_one_diverged_member_is_dropped_and_spoils_no_other(monkeypatch):
    whole, start = adapt(*shifted(), "mlp", {"group_size": 4}), adda.Adda.__init__

    def spoiled(model, *given):
        start(model, *given)
        next(model.parameters()).data[1] = torch.nan

    monkeypatch.setattr(adda.Adda, "__init__", spoiled)
    result = adapt(*shifted(), "mlp", {"group_size": 4})
    assert '"mlp-1"' in next(each.message for each in result.warnings if each.code == "diverged")
    expected = [None if m.name == "mlp-1" else m.divergence for m in whole.models]
    assert [m.divergence for m in result.models] == expected
    assert not result.models[1].kept


def test_diverged_restarts_are_dropped_and_counted(monkeypatch):
    restart = AdversarialMapper.restart

    @functools.wraps(restart)
    def spoiled(*given):
        found = restart(*given)
        found.maps[0] = torch.nan
        return found

    monkeypatch.setattr(AdversarialMapper, "restart", spoiled)
    settings = MAPPER | {"adversarial.steps": 5, "adversarial.copies": 0, "group_size": 3}
    settings |= {"adversarial.top_share": 1}
    result = certify(clusters(0), settings, mapper="adversarial", restarts=3, out="run")
    assert None not in result.trials["operator_error"].to_pylist()
    assert any(each.message.startswith("5 of the mapper's restarts") for each in result.warnings)
    assert json.loads(Path("run/job.json").read_text())["group_sizes"] == {"trials": [3]}
