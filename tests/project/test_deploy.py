"""The files for clusters, as far as they can be checked without one."""

import json
import os
import re
import shlex
import subprocess
from importlib.metadata import distribution, version
from pathlib import Path

import jsonschema
import pytest
import yaml

from raydal.cli.commands import app

DEPLOY = Path(__file__).parents[2] / "deploy"


def flags_of(words):
    return app.parse_args(words, exit_on_error=False)[1].kwargs["flags"]


def test_the_launchers_file_fits_rays_schema():
    schema = distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    text = (DEPLOY / "cluster.yaml").read_text()
    jsonschema.validate(yaml.safe_load(text), json.loads(schema.read_text()))
    assert flags_of(shlex.split(re.search("'raydal (.*)'", text)[1])).wait


def test_the_rayjob_keeps_its_run_on_its_volume():
    spec = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]
    (head,) = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    out = flags_of(shlex.split(spec["entrypoint"])[1:]).out
    assert Path(out).is_relative_to(head["volumeMounts"][0]["mountPath"])


@pytest.mark.parametrize("name", ["cluster.yaml", "rayjob.yaml", "Dockerfile"])
def test_they_name_the_ray_that_raydal_needs(name):
    named = re.findall(r'(?:rayproject/ray:|rayVersion: ")(\d+\.\d+)', (DEPLOY / name).read_text())
    assert set(named) == {version("ray").rpartition(".")[0]}


def test_the_slurm_script_starts_a_head_and_the_other_nodes_and_then_raydal():
    Path("bin").mkdir()
    for name in ("srun", "ray", "raydal", "python"):
        Path("bin", name).write_text(f'#!/bin/sh\necho {name} "$@" | head -1\n')
        Path("bin", name).chmod(0o755)
    allocation = {
        "PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}",
        "SLURMD_NODENAME": "n1",
        "SLURM_JOB_ID": "123456",
        "SLURM_JOB_NUM_NODES": "3",
        "SLURM_CPUS_PER_TASK": "8",
    }
    command = [DEPLOY / "slurm.sh", "certify", "mnist"]
    lines = subprocess.check_output(command, env=allocation, text=True).splitlines()
    (head,), (others,), (job,) = (
        [line for line in lines if word in line] for word in ("--head", "--exclude=n1", "raydal")
    )
    assert "--port 23456" in head
    assert "--nodes=2" in others and others.endswith("--address n1:23456")
    flags = flags_of(job.split()[1:])
    assert (flags.address, flags.workers) == ("n1:23456", 24)
