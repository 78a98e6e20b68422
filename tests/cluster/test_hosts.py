"""Jobs across hosts whose links are cut. It needs root and iproute2, and is skipped without."""

import contextlib
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from hosts import CLIENT, HEAD, Hosts
from samples import SMALL, clusters, save_shifted, sites

import raydal

pytestmark = pytest.mark.slow

FAMILY = """
class Mine:
    name = "mine"

    def fit(self, source, labels, target, seed):
        import helper

        print("fitting", len(source), "rows")
        self.model = helper.model().fit(source, labels)
        return self

    def predict_proba(self, x, domain):
        return self.model.predict_proba(x)
"""
HELPER = """
import time

from sklearn.naive_bayes import GaussianNB

def model():
    time.sleep(0.3)
    return GaussianNB()
"""
SWEEP = {
    "job": "adapt",
    "data": ["source.npz", "target.npz"],
    "family": ["mlp", "map"],
    "settings": SMALL | {"mlp.steps": 400, "mlp.batch": 32, "seeds": 4},
    "space": {"mlp.encoder_lr": [1e-3, 1e-2]},
}
ADVERSARIAL = ["restarts=16", "adversarial.steps=200", "adversarial.copies=0", "rival=false"]
COMMANDS = {
    "certify": [
        "certify",
        "rows.npz",
        "--mapper=adversarial",
        *(f"--set={s}" for s in ADVERSARIAL),
    ],
    "domains": ["adapt", "sites.csv", "--domain=site"],
    "tune": ["tune", "sweep.yaml"],
    "benchmark": ["benchmark", "pairs.csv", "--family=mine:Mine", "--repeats=4"],
}


def save_inputs():
    save_shifted()
    np.savez("rows.npz", X=clusters(0, 3000)[0])
    table = sites(8, 600, offsets=1.0)
    table.assign(label=table.label.where(table.site != "site 7")).to_csv("sites.csv", index=False)
    Path("sweep.yaml").write_text(yaml.safe_dump(SWEEP))
    Path("pairs.csv").write_text("name,source,target\nshifted,source.npz,target.npz\n")
    Path("mine.py").write_text(FAMILY)
    Path("helper.py").write_text(HELPER)


@pytest.fixture(scope="module")
def hosts():
    with contextlib.closing(Hosts()) as hosts:
        try:
            hosts.build()
        except (subprocess.CalledProcessError, FileNotFoundError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        for host in ("head", "laptop"):
            with contextlib.chdir(hosts.home(host)):
                save_inputs()
        for host in ("head", "w1", "w2"):
            hosts.start_ray(host)
        yield hosts


@contextlib.contextmanager
def running(hosts, host, *words):
    with Path("out").open("w") as out, Path("errors").open("w") as errors:
        job = hosts.start(host, "raydal", *words, "--json", stdout=out, stderr=errors)
    try:
        yield job
    finally:
        job.kill()


def halt_a_unit(hosts, host, job):
    """Wait until the host computes a unit, and stop its process before that ends."""
    while job.poll() is None:
        for process in hosts.processes(host):
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith("ray::Worker: "):
                    process.suspend()
                    if " ".join(process.cmdline()).startswith("ray::Worker: "):
                        return
                    process.resume()
        time.sleep(0.02)
    pytest.fail(f"{host} got no unit: {Path('errors').read_text()}")


def stored(folder):
    """The bytes of all models and tables but a benchmark's own, which holds times."""
    files = [*folder.rglob("*.parquet"), *folder.rglob("models.safetensors")]
    return {p.relative_to(folder): p.read_bytes() for p in files if p.name != "results.parquet"}


@pytest.mark.parametrize(("driver", "address"), [("head", HEAD), ("laptop", CLIENT)])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_host_that_is_cut_off_changes_no_byte(hosts, name, driver, address):
    local = hosts.home("laptop") / f"local-{name}"
    if not local.exists():
        done = hosts.run("laptop", "raydal", *COMMANDS[name], "--workers=0", f"--out={local.name}")
        assert done.returncode == 0, done.stdout
    try:
        with running(
            hosts, driver, *COMMANDS[name], f"--address={address}", f"--out={name}"
        ) as job:
            halt_a_unit(hosts, "w2", job)
            hosts.link("w2", "down")
            assert job.wait(400) == 0, Path("errors").read_text()
    finally:
        hosts.switch_off("w2")
        hosts.link("w2", "up")
        hosts.start_ray("w2")
    folder = hosts.home(driver) / name
    assert json.loads(Path("out").read_text()) == raydal.load(folder).summary
    assert stored(folder) == stored(local) != {}
    record = json.loads((folder / "job.json").read_text())
    assert "w2" in record["lost_nodes"]
    assert name == "tune" or "w1" in {each["host"] for each in record["workers"]}
    if name == "benchmark":
        assert "on w1 <==\nfitting" in (folder / "units/printed.log").read_text()


def test_a_machine_that_is_no_node_is_told_of_the_client(hosts):
    done = hosts.run("laptop", "raydal", *COMMANDS["domains"], f"--address={HEAD}")
    assert done.returncode == 2
    assert done.stdout.endswith(f"--address {CLIENT}\n") and done.stdout.count("\n") == 1


def test_a_job_joins_though_the_first_server_for_its_client_dies(hosts):
    earlier = {process.pid for process in hosts.processes("head")}

    def end_a_new_server():
        for process in hosts.processes("head"):
            with contextlib.suppress(psutil.Error):
                if process.pid not in earlier and "--mode=specific-server" in process.cmdline():
                    process.kill()
                    return True
        return False

    words = *COMMANDS["benchmark"][:3], f"--address={CLIENT}", "--out=joined"
    with running(hosts, "laptop", *words) as job:
        while not end_a_new_server():
            assert job.poll() is None
        assert job.wait(400) == 0, Path("errors").read_text()


def test_the_loss_of_the_head_says_that_the_job_will_resume(hosts):
    words = *COMMANDS["domains"], "--out=headless"
    with running(hosts, "laptop", *words, f"--address={CLIENT}") as job:
        while job.poll() is None and not any(hosts.home("laptop").glob("headless/units/*.safe*")):
            time.sleep(0.02)
        hosts.switch_off("head")
        assert job.wait(400) == 1
    assert "the same command goes on" in Path("errors").read_text().splitlines()[-1]
    assert hosts.run("laptop", "raydal", *words, "--workers=0").returncode == 0
    assert raydal.load(hosts.home("laptop") / "headless").units.reused
