"""A script that ends a private Ray's processes once their driver has been killed.

Most end by themselves, but Ray's agents try for a minute to report the death.
"""

import contextlib
import os
import sys
import time

import psutil

_POLL_SECONDS = 0.5


def watch(driver: int, folder: str) -> None:
    """Ray's are those of the driver's children that name its `folder`, and their descendants."""
    rays: set[psutil.Process] = set()
    while os.getppid() == driver:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(driver).children():
                if child.pid != os.getpid() and folder in " ".join(child.cmdline()):
                    rays |= {child, *child.children(recursive=True)}
        time.sleep(_POLL_SECONDS)
    for process in rays:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2])
