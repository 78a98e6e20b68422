"""Real Ray processes on loopback that are killed, removed and interrupted.

Every process that is signalled here is a descendant of the test's own.
"""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest
import yaml
from samples import SMALL, adapt, certify, clusters, results, save_shifted, shifted

import raydal
from raydal.cli.main import main
from raydal.cluster.session import environment, on_loopback

pytestmark = pytest.mark.slow

RAYDAL = Path(sys.executable).with_name("raydal")
SLOW = {"mlp.steps": 1000, "mlp.batch": 32, "checkpoint_seconds": 0.1}
SWEEP = {
    "job": "adapt",
    "data": ["source.npz", "target.npz"],
    "family": ["mlp", "map"],
    "search": "random",
    "samples": 3,
    "settings": SMALL | SLOW | {"seeds": 2},
    "space": {"mlp.encoder_lr": {"low": 1e-4, "high": 1e-2, "log": True}},
}
COMMANDS = {
    "adapt": ["adapt", "source.npz", "target.npz", "--family=mlp", "--seeds=4"]
    + [f"--set={key}={value}" for key, value in (SMALL | SLOW).items()],
    "tune": ["tune", "sweep.yaml"],
}


def save_inputs():
    save_shifted()
    Path("sweep.yaml").write_text(yaml.safe_dump(SWEEP))


def job(name, **options):
    save_inputs()
    if name == "tune":
        return raydal.tune("sweep.yaml", **options)
    return adapt("source.npz", "target.npz", "mlp", SLOW, **options)


def outcome(result):
    runs = map(result.run, range(3)) if isinstance(result, raydal.Tuning) else [result]
    return results(result), [(results(run), run.predictions) for run in runs]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("undisturbed")):
        return {name: outcome(job(name, workers=0)) for name in COMMANDS}


class Command:
    """It remembers all its descendants, to see that none outlives it."""

    def __init__(self, words, **variables):
        self.errors = Path(f"errors-{time.monotonic_ns()}")
        self.output = self.errors.with_suffix(".out")
        with self.errors.open("w") as file, self.output.open("w") as output:
            self.process = psutil.Popen(
                words,
                stdout=output,
                stderr=file,
                env=os.environ | variables,
                start_new_session=True,
                # A shell's background job, as the tests may be, hands on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.family = set()

    def until(self, happened=lambda: False):
        deadline = time.monotonic() + 400
        while self.process.poll() is None and not happened() and time.monotonic() < deadline:
            with contextlib.suppress(psutil.Error):
                self.family |= set(self.process.children(recursive=True))
            time.sleep(0.05)

    def ends_with(self, status, seconds=30):
        self.until()
        _, alive = psutil.wait_procs([self.process, *self.family], timeout=seconds)
        left = []
        for process in alive:
            with contextlib.suppress(psutil.Error):
                left += [process.cmdline()] * (process.status() != psutil.STATUS_ZOMBIE)
                process.kill()
        assert self.process.returncode == status, self.errors.read_text()
        assert len(self.family) > 3
        assert not left


@pytest.mark.parametrize("name", COMMANDS)
def test_ctrl_c_and_sigkill_then_the_same_command(name, undisturbed):
    save_inputs()
    (temp := Path("long " * 20).absolute()).mkdir()
    folder = Path("my runs", "one")

    def start():
        return Command(
            [RAYDAL, *COMMANDS[name], f"--out={folder}", "--workers=1"], TMPDIR=str(temp)
        )

    def checkpoints():
        return set(folder.glob("units/*.checkpoint.safetensors"))

    first = start()
    first.until(checkpoints)
    first.process.suspend()
    with pytest.raises(raydal.InputError, match="in use by another raydal"):
        job(name, out=folder, workers=0)
    os.killpg(first.process.pid, signal.SIGINT)
    first.process.resume()
    first.ends_with(130)
    assert first.errors.read_text().splitlines()[-1].startswith("raydal: interrupted")

    second, earlier = start(), checkpoints()
    second.until(
        lambda: checkpoints() - earlier and set(folder.glob(f"units/{'?' * 32}.safetensors"))
    )
    second.process.kill()
    second.ends_with(-signal.SIGKILL, seconds=10)

    folder = folder.rename("moved here")
    assert main([*COMMANDS[name], f"--out={folder}", "--workers=0"]) == 0
    assert raydal.load(folder).units.reused
    assert outcome(raydal.load(folder)) == undisturbed[name]


@pytest.mark.parametrize("name", COMMANDS)
def test_sigterm_ends_a_job_as_ctrl_c_does(name):
    save_inputs()
    command = Command([RAYDAL, *COMMANDS[name], "--out=run", "--workers=1"])
    command.until(lambda: any(Path("run").glob("units/*.safetensors")))
    command.process.terminate()
    command.ends_with(130)
    *progress, last = command.errors.read_text().splitlines()
    assert all(line.endswith(("done", "left")) for line in progress)
    assert last.startswith("raydal: interrupted")


def without_port_probes(calls):
    """An earlier Ray finds a free port by binding to every address, and never listens there."""
    if tuple(map(int, version("ray").split(".")[:2])) >= (2, 61):
        return calls
    bound, kept = {}, []
    for call in calls:
        thread, name, socket = re.match(r"(\d+) +(\w*)\(?(\d*)", call).groups()
        if name == "bind":
            bound[thread, socket] = call
        else:
            kept.append(bound.get((thread, socket), "") if name == "listen" else call)
    return kept


def assert_loopback(addresses):
    for address in map(ipaddress.ip_address, set(addresses)):
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_two_jobs_at_once_of_which_one_fails_and_neither_leaves_loopback():
    flags = [flag for flag in save_shifted() if "mlp" in flag or "womp" in flag]
    config = SWEEP | {"samples": 1, "family": "mlp", "settings": {"seeds": 2}}
    Path("sweep.yaml").write_text(yaml.safe_dump(config))
    Path("mine.py").write_text("def mapper(a, b, generator): return 'no matrix'")
    calls = "trace=connect,sendto,sendmsg,sendmmsg,bind,listen"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", calls, "-o", "trace"]
    traced = shutil.which("strace") and not subprocess.run([*strace, "true"]).returncode
    failing = Command([RAYDAL, "certify", "source.npz", "--mapper=mine:mapper", "--workers=1"])
    tune = [RAYDAL, "tune", "sweep.yaml", *flags, "--workers=1"]
    sweep, sockets = Command([*strace, *tune] if traced else tune), set()

    def note_sockets():
        for process in {failing.process, sweep.process, *failing.family, *sweep.family}:
            with contextlib.suppress(psutil.Error):
                sockets.update(process.net_connections())
        time.sleep(0.5)

    failing.until(note_sockets)
    sweep.until(note_sockets)
    failing.ends_with(2)
    sweep.ends_with(0)
    assert sweep.output.read_text().startswith("Answer: No trial of 1 has a score")
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) >= 4
    assert_loopback(end.ip for each in sockets for end in (each.laddr, each.raddr) if end)
    if not traced:
        pytest.skip("the open sockets were on loopback, but only strace sees the brief ones")
    calls = without_port_probes(Path("trace").read_text().splitlines())
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(.*?)"', "\n".join(calls))
    assert len(addresses) > 20
    assert_loopback(addresses)


@pytest.fixture(scope="class")
def cluster():
    """Three nodes with four logical GPUs. A lost node is noticed within seconds."""
    with on_loopback() as home, environment({"HOME": str(home)}):
        from ray.cluster_utils import Cluster

        checks = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 1000}
        # Ray writes the cluster's address into this folder, and a submitted job looks for it in
        # `temp_dir`. If the two differ, the job joins any Ray that runs on this machine.
        folder = home / "ray"
        folder.mkdir()
        nodes = Cluster(shutdown_at_exit=False)
        try:
            nodes.add_node(
                num_cpus=2,
                num_gpus=2,
                temp_dir=str(folder),
                include_dashboard=True,
                dashboard_host="127.0.0.1",
                dashboard_port=0,
                dashboard_agent_listen_port=0,
                _system_config=checks,
            )
            for _ in range(2):
                nodes.add_node(num_cpus=1, num_gpus=1)
            yield nodes
        finally:
            nodes.shutdown()


def actors(kind="Worker"):
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * " ".join(process.cmdline()).startswith(f"ray::{kind}")
    return found


def workers_of(folder):
    return json.loads(Path(folder, "job.json").read_text())["workers"]


def midway(*actions):
    """Each action once, at least 300 steps after the last."""
    waiting, steps, seen = list(actions), [0], {}

    def progress(stage, done, total):
        if stage.endswith("mlp: members"):
            steps[0] += done - seen.get(stage, 0)
            seen[stage] = done
            if waiting and steps[0] > 300 and done < total:
                steps[0] = 0
                waiting.pop(0)()

    return progress, waiting


class TestThreeNodes:
    def test_restarts_and_seeds_spread_over_every_node_and_gpu(self, cluster):
        where = {"address": cluster.address, "workers": None}
        mapper = {"adversarial.steps": 200, "adversarial.batch": 16, "adversarial.width": 16}
        mapper |= {"adversarial.copies": 0}
        settings = mapper | {"rival": False, "group_size": 16, "adversarial.divergence.steps": 5}
        certify(clusters(0), settings, mapper="adversarial", restarts=128, out="a", **where)
        adapt(*shifted(), "mlp", SLOW | {"checkpoint_seconds": 60}, seeds=16, out="b", **where)
        for folder in "ab":
            workers = workers_of(folder)
            assert len({(each["node"], each["gpu"]) for each in workers}) == 4
            assert {each["node"] for each in workers} == {0, 1, 2}
        assert not psutil.wait_procs(actors(), timeout=20)[1]

    def test_gpus_that_work_on_only_some_nodes_are_refused(self, cluster, monkeypatch):
        head = cluster.head_node.node_id

        def fault():
            import ray

            return "it is broken" if ray.get_runtime_context().get_node_id() == head else None

        fault.__module__ = "__main__"  # Ray then sends its code.
        monkeypatch.setattr("raydal.cluster.nodes._fault_of_this_node", fault)
        with pytest.raises(raydal.JobError, match=r"but on \S+ it is broken. Use --device cpu"):
            adapt(*shifted(), "mlp", address=cluster.address, workers=None, device="auto")

    @pytest.mark.parametrize("name", COMMANDS)
    def test_killed_actors_and_a_removed_node_change_nothing(self, name, cluster, undisturbed):
        def kill(kind):
            victims = actors(kind)
            assert victims
            for victim in victims:
                victim.kill()

        def remove_a_node():
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

        trial = [lambda: kill("ImplicitFunc")] * (name == "tune")
        progress, waiting = midway(lambda: kill("Worker"), *trial, remove_a_node)
        where = {"address": cluster.address, "workers": None, "device": "cpu"}
        assert outcome(job(name, progress=progress, **where)) == undisturbed[name]
        assert not waiting

    def test_it_waits_only_if_asked_and_uses_a_node_that_joins(self, cluster):
        def run(**options):
            where = {"address": cluster.address, "workers": None, "device": "cpu"}
            return adapt(*shifted(), "mlp", {"threads": 3}, seeds=1, **where, **options)

        with pytest.raises(raydal.InputError, match=r"\(3 CPU\); --wait waits"):
            run()
        joining = threading.Timer(4, lambda: cluster.add_node(num_cpus=3))
        joining.start()
        assert run(wait=True).units.computed == 3
        joining.join()
        cluster.remove_node(next(iter(cluster.worker_nodes)))

    def test_a_node_that_joins_in_mid_run_gets_work(self, cluster, monkeypatch):
        for node in list(cluster.worker_nodes):
            cluster.remove_node(node)
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        progress, _ = midway(lambda: cluster.add_node(num_cpus=1))

        def until_both_work(stage, done, total):
            progress(stage, done, total)
            # With its units held up, the job cannot end before the new actor has started.
            if done > 300 and len(actors()) < 3:
                time.sleep(1)

        settings = SLOW | {"group_size": 1}
        options = {"workers": None, "device": "cpu", "progress": until_both_work, "out": "run"}
        adapt(*shifted(), "mlp", settings, seeds=12, **options)
        assert {each["node"] for each in workers_of("run")} == {0, 1}

    def test_ray_job_submit_keeps_its_run_and_ships_the_package(self, cluster):
        Path("job").mkdir()
        with contextlib.chdir("job"):
            save_shifted()
        Path("job/mine.py").write_text(
            "def mapper(a, b, generator):\n    import raydal\n    raise OSError(raydal.__file__)"
        )
        submit = [RAYDAL.with_name("ray"), "job", "submit", "--working-dir=job"]
        address = f"--address=http://{cluster.head_node.webui_url}"
        command = [RAYDAL, "certify", "source.npz", "--mapper=mine:mapper", "--out=kept"]
        flags = ["--set=rival=false", "--set=diagnostics=false", "--workers=1", "--device=cpu"]
        done = subprocess.run(
            [*submit, address, "--", *command, *flags], capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        (warning,) = (w for w in raydal.load("~/kept").warnings if w.code == "mapper-failed")
        assert "py_modules_files" in warning.message

        adapt(*shifted(), "logistic", out="~/model")
        command = [RAYDAL, "predict", "model", "target.npz", "--out=labels.csv"]
        subprocess.run([*submit, address, "--", *command], check=True, timeout=300)
        assert len(Path("~/labels.csv").expanduser().read_text().splitlines()) == 601
