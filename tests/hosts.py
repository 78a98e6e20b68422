"""Hosts on one machine: network namespaces on a bridge, with no route to anything else.

Each host sees a folder of its own at one path, as its home and for Ray's files. The workers' hosts
see neither the package nor the others' files.
"""

import contextlib
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

import raydal

ADDRESSES = {"head": "192.0.2.1", "w1": "192.0.2.2", "w2": "192.0.2.3", "laptop": "192.0.2.4"}
HEAD, CLIENT = f"{ADDRESSES['head']}:6379", f"ray://{ADDRESSES['head']}:10001"
_ENTER = """
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/$1" "$2/own"
case $1 in w*) mount -t tmpfs tmpfs "$3" ;; esac
cd "$2/own"
shift 3
exec "$@"
"""
_SEALED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "OMP_NUM_THREADS": "1",
    # Ray gives up on a host after some 15 s, and not after a minute.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "4",
}


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self):
        self._root = Path(tempfile.mkdtemp(prefix="h", dir="/tmp"))
        self._prefix, self._made = f"raydal-{secrets.token_hex(3)}-", []
        own = str(self._root / "own")
        self._variables = _SEALED | {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "LANG": "C.UTF-8",
            "HOME": own,
            "RAY_TMPDIR": own,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }

    def _namespace(self, name):
        ip("netns", "add", self._prefix + name)
        self._made.append(name)
        return self._prefix + name

    def build(self):
        """Raises `CalledProcessError` or `FileNotFoundError` without the rights or the tools."""
        (self._root / "own").mkdir()
        names = "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        (self._root / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        switch = self._namespace("switch")
        ip("-n", switch, "link", "add", "lan", "up", "type", "bridge")
        for host, address in ADDRESSES.items():
            own = self._namespace(host)
            ip("-n", switch, "link", "add", host, "type", "veth", "peer", "eth0", "netns", own)
            ip("-n", switch, "link", "set", host, "master", "lan", "up")
            ip("-n", own, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", own, "link", "set", device, "up")
            self.home(host).mkdir()
            # Only this file stops Ray from asking cloud metadata addresses where it runs.
            (self.home(host) / "ray_bootstrap_config.yaml").write_text("{}")
        self.run("w1", "true").check_returncode()

    def home(self, host):
        return self._root / host

    def start(self, host, *command, **options):
        package = Path(raydal.__file__).parent
        entering = ["unshare", "--uts", "sh", "-ec", _ENTER, "-", host, self._root, package]
        words = ["ip", "netns", "exec", self._prefix + host, *entering, *command]
        return subprocess.Popen(words, env=self._variables, text=True, **options)

    def run(self, host, *command):
        # Ray's daemons would hold a pipe open.
        with tempfile.TemporaryFile("w+") as output:
            status = self.start(host, *command, stdout=output, stderr=output).wait(300)
            output.seek(0)
            return subprocess.CompletedProcess(command, status, output.read())

    def start_ray(self, host):
        """The head has no CPUs, so every unit crosses a link."""
        role = ["--address", HEAD, "--num-cpus=1"]
        if host == "head":
            role = ["--head", "--num-cpus=0", "--include-dashboard=false", "--disable-usage-stats"]
        place = ["--node-ip-address", ADDRESSES[host], "--object-store-memory=200000000"]
        done = self.run(host, "ray", "start", *role, *place, "--num-gpus=0")
        assert done.returncode == 0, done.stdout

    def processes(self, host):
        for pid in ip("netns", "pids", self._prefix + host).split():
            with contextlib.suppress(psutil.Error):
                yield psutil.Process(int(pid))

    def link(self, host, state):
        ip("-n", self._prefix + "switch", "link", "set", host, state)

    def switch_off(self, host):
        while processes := list(self.processes(host)):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(processes, timeout=0.2)

    def close(self):
        for name in self._made:
            self.switch_off(name)
            ip("netns", "delete", self._prefix + name)
        shutil.rmtree(self._root, ignore_errors=True)
