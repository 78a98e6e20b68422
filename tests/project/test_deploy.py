"""The files for clusters, as far as they can be checked without one."""

import json
import os
import re
import shlex
import subprocess
import tomllib
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement

from raydal.cli.commands import app

DEPLOY = Path(__file__).parents[2] / "deploy"


def flags_of(words):
    _, bound, _ = app.parse_args(words, exit_on_error=False)
    bound.apply_defaults()
    return SimpleNamespace(**bound.arguments)


def test_the_launchers_file_fits_rays_schema():
    schema = distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    text = (DEPLOY / "cluster.yaml").read_text()
    jsonschema.validate(yaml.safe_load(text), json.loads(schema.read_text()))
    assert flags_of(shlex.split(re.search("'raydal (.*)'", text)[1])).wait
    assert all(
        node["node_config"]["ImageId"]
        for node in yaml.safe_load(text)["available_node_types"].values()
    )


def test_the_rayjob_keeps_its_run_on_its_volume():
    spec = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]
    (head,) = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    out = flags_of(shlex.split(spec["entrypoint"])[1:]).out
    assert Path(out).is_relative_to(head["volumeMounts"][0]["mountPath"])
    assert spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["securityContext"]["fsGroup"]


def test_the_rayjobs_pods_fit_the_schema_of_kubernetes():
    cluster = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}} | group["template"]
        assert kubernetes_validate.validate(pod, "1.33", strict=True)
        pod["spec"]["fsGroup"] = 100
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(pod, "1.33", strict=True)


def test_the_rayjobs_own_fields_are_kuberays():
    """By their names and types in KubeRay's API reference. No package has its schema."""

    def only(required, **fields):
        types = {name: {"type": t} if isinstance(t, str) else t for name, t in fields.items()}
        return {"properties": types, "required": required, "additionalProperties": False}

    pods = {"template": "object", "rayStartParams": {"additionalProperties": {"type": "string"}}}
    sizes = dict.fromkeys(["replicas", "minReplicas", "maxReplicas"], "integer")
    group = only(["groupName", *pods, *sizes], groupName="string", **pods, **sizes)
    cluster = only(
        ["headGroupSpec"],
        rayVersion="string",
        enableInTreeAutoscaling="boolean",
        headGroupSpec=only([*pods], **pods),
        workerGroupSpecs={"type": "array", "items": group},
    )
    job = {"entrypoint": "string", "shutdownAfterJobFinishes": "boolean", "backoffLimit": "integer"}
    spec = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]
    jsonschema.validate(spec, only(["entrypoint"], rayClusterSpec=cluster, **job))


def test_they_name_one_ray_that_raydal_takes():
    texts = "".join(path.read_text() for path in DEPLOY.iterdir())
    (named,) = set(re.findall(r'(?:rayproject/ray:|rayVersion: ")([\d.]+)', texts))
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    (ray,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "ray")
    assert named in ray.specifier


@pytest.mark.parametrize(
    ("gpus", "given", "workers", "device"),
    [("", [], 24, "auto"), ("2", [], 6, "cuda"), ("2", ["--device=auto"], 6, "auto")],
)
def test_the_slurm_script_starts_a_head_the_other_nodes_and_raydal(gpus, given, workers, device):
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
        "SLURM_GPUS_ON_NODE": gpus,
    }
    command = [DEPLOY / "slurm.sh", "certify", "mnist", *given]
    lines = subprocess.check_output(command, env=allocation, text=True).splitlines()
    (head,), (others,), (job,) = (
        [line for line in lines if word in line] for word in ("--head", "--exclude=n1", "raydal")
    )
    assert "--port 23456 --ray-client-server-port 13456" in head
    for line in (head, others):
        assert line.startswith("srun --cpus-per-task=8")
        assert "--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0" in line
    assert "--nodes=2" in others and others.endswith("--address n1:23456")
    flags = flags_of(job.split()[1:])
    assert (flags.address, flags.workers) == ("n1:23456", workers)
    assert (flags.device or "auto") == device
