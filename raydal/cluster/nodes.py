"""A cluster's nodes: how many workers they have room for, and which of them were lost.

Import this only inside a session.
"""

import os
from collections.abc import Collection, Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raydal.cluster.execution import Hardware
from raydal.cluster.worker import gpu_fault
from raydal.errors import JobError

Node = dict[str, float]
_LET_GO_AS_IDLE = 4
"""Ray's `NodeDeathInfo.AUTOSCALER_DRAIN_IDLE`."""


def nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def room(among: Sequence[Node], threads: int, gpus: float) -> int:
    def fits(node: Node) -> int:
        by_cpu = int(node.get("CPU", 0) // threads)
        return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpus + 1e-9)) if gpus else by_cpu

    return sum(map(fits, among))


def needs(threads: int, gpus: float) -> str:
    amounts = f"{threads} CPU" + (f" and {gpus:g} GPU" if gpus else "")
    return f"no node has what one worker needs ({amounts}); --wait waits for one to join"


def survey(
    workers: int | None, device: str, gpus_per_worker: float | None, threads: int, most_a_gpu: int
) -> Hardware:
    """The device and the workers that fit now, which may be none."""
    found = nodes()
    with_gpus = [node for node in found if node.get("GPU")]
    gpus = 0.0
    if device == "cuda" or (device == "auto" and (gpus_per_worker or with_gpus)):
        gpus = gpus_per_worker or 1 / _sharing(with_gpus, workers, threads, most_a_gpu)
    if device == "auto":
        device = "cuda" if gpus and _gpus_work() else "cpu"
    fitting = room(found, threads, gpus)
    return Hardware(min(workers or fitting, fitting), device, gpus)


def unusable(host: str, fault: str) -> str:
    return f"the device is cuda, but on {host} {fault}. Use --device cpu, or mend that node"


def _gpus_work() -> bool:
    """Whether PyTorch can use the GPUs of all nodes, or of none. Anything between is refused."""
    task = ray.remote(num_cpus=0, max_calls=1)(_fault_of_this_node)
    asked = {
        task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(): node["NodeManagerHostname"]
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("GPU")
    }
    faults = [(host, fault) for answer, host in asked.items() if (fault := ray.get(answer))]
    if 0 < len(faults) < len(asked):
        raise JobError(unusable(*faults[0]))
    return not faults


def _fault_of_this_node() -> str | None:
    # Some versions of Ray hide the GPUs from a task that holds none.
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        del os.environ["CUDA_VISIBLE_DEVICES"]
    return gpu_fault()


def _sharing(among: Sequence[Node], workers: int | None, threads: int, most: int) -> int:
    """Workers per GPU. Ray fills one GPU before the next, so it is no more than all can get."""
    limits = [most, *(node.get("CPU", 0) / threads / node["GPU"] for node in among)]
    if workers and among:
        limits.append(workers / sum(node["GPU"] for node in among))
    return max(count for count in (1, 2, 4) if count <= max(1, min(limits)))


def dead() -> frozenset[str]:
    """The ids of the nodes that have left the cluster."""
    return frozenset(node["NodeID"] for node in ray.nodes() if not node["Alive"])


def lost(dead_before: Collection[str]) -> list[str]:
    """The hosts of the nodes that have left since, but for those that were let go as idle."""
    return [
        node["NodeManagerHostname"]
        for node in ray.nodes()
        if not (node["Alive"] or node["NodeID"] in dead_before)
        and node.get("DeathReason") != _LET_GO_AS_IDLE
    ]
