"""A cluster's head: refuse one that cannot be joined, and say what to do when it is lost."""

import contextlib
import logging
import socket
import threading
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raydal.errors import InputError, JobError

_CONNECT_SECONDS, _WATCH_SECONDS = 10, 5
_CLIENT_PORT = 10001
_RESUMING = "Finished units are kept, and the same command goes on from them once a cluster is up"


def _endpoint(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or (_CLIENT_PORT if parts.scheme == "ray" else None)
        if parts.hostname and port and parts.scheme in ("", "ray"):
            return parts.hostname, port
    raise InputError(f'the address must be HOST:PORT, ray://HOST:PORT or "auto", not "{address}"')


def _silence(address: str) -> OSError | None:
    """Why nothing answers at the address, if nothing does."""
    try:
        socket.create_connection(_endpoint(address), _CONNECT_SECONDS).close()
    except OSError as error:
        return error
    return None


def check_reachable(address: str) -> None:
    """Refuse a wrong address, which Ray itself would retry for many minutes."""
    if address != "auto" and (error := _silence(address)):
        raise InputError(f"no Ray cluster answers at {address}: {error}. Check it with ray status")


def check_on_a_node(address: str) -> None:
    """Refuse HOST:PORT on a machine that runs no node, where Ray would abort the process."""
    if address == "auto" or address.startswith("ray://"):
        return
    import ray

    core: Any = ray._raylet
    nodes = core.GcsClient(address=address).get_all_node_info(timeout=_CONNECT_SECONDS).values()
    if not any(n.state == n.ALIVE and Path(n.raylet_socket_name).exists() for n in nodes):
        raise InputError(
            f"this machine is not a node of the cluster at {address}: run the command on one, or "
            f"from here with --address ray://{address.rpartition(':')[0]}:{_CLIENT_PORT}"
        )


@contextlib.contextmanager
def watching(address: str) -> Iterator[None]:
    """Say that the job can resume if the head is lost. A minute later Ray may abort the process."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_WATCH_SECONDS):
            if _silence(address) and not over.is_set():
                message = "raydal: the cluster's head at %s does not answer, so the job may end. %s"
                logging.getLogger("raydal").warning(message, address, _RESUMING)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not _silence(address):
            raise
        raise JobError(f"the cluster's head at {address} was lost. {_RESUMING}") from error
    finally:
        over.set()
