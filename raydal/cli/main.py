"""The entry point, and the exit statuses."""

import gc
import itertools
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import cyclopts

from raydal.cli.commands import app
from raydal.errors import InputError, JobError, LimitError, printable

_OBJECTS_A_COLLECTION = 100_000


def main(tokens: Sequence[str]) -> int:
    """Run a command. 0: done, whatever the verdict. 2: bad input. 1: failed. 130: interrupted.

    3: done, and the metric is worse than `--fail-below`.
    """
    try:
        command, bound, _ = app.parse_args(
            _completed(tokens), print_error=False, exit_on_error=False
        )
        command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except (cyclopts.CycloptsError, InputError) as error:
        return _fail(2, str(error))
    except LimitError as error:
        return _fail(3, str(error))
    except KeyboardInterrupt:
        return _fail(130, "interrupted; the same command goes on where this one stopped")
    except BrokenPipeError:
        # The reader has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("RAYDAL_TRACEBACK"):
            traceback.print_exc()
        unforeseen = f"{type(error).__name__}: {error} (RAYDAL_TRACEBACK=1 shows where)"
        return _fail(1, str(error) if isinstance(error, JobError) else unforeseen)
    return 0


def _completed(tokens: Sequence[str]) -> list[str]:
    """`--mlflow` may stand without its value, which cyclopts cannot declare."""
    pairs = itertools.pairwise([*tokens, "--"])
    return ["--mlflow=auto" if t == "--mlflow" and n.startswith("--") else t for t, n in pairs]


def _fail(status: int, message: str) -> int:
    print("raydal:", printable(" ".join(message.split())), file=sys.stderr)
    return status


def _reserve_standard_output() -> None:
    """What compiled code and child processes print goes to standard error from now on."""
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)


def run() -> None:
    # Importing makes millions of lasting objects, which the collector would scan again and again.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    # Ending by an exception lets a private Ray shut down with its driver.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _reserve_standard_output()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
