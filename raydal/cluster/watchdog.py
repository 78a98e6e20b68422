"""A script that ends a private Ray's processes once their driver has been killed.

Most end by themselves, but Ray's agents try for a minute to report the death.
"""

import contextlib
import os
import sys
import time

import psutil

_POLL_SECONDS = 1.0


def watch(driver: int, folder: str) -> None:
    """The agents and workers descend from a raylet of the driver's that names its `folder`."""
    rays: set[psutil.Process] = set()
    while os.getppid() == driver:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(driver).children():
                if child.name() == "raylet" and folder in " ".join(child.cmdline()):
                    rays |= {child, *child.children(recursive=True)}
        time.sleep(_POLL_SECONDS)
    for process in rays:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2])
