"""Serve a run of `raydal adapt` over HTTP: POST rows as JSON to /predict.

    python examples/serve.py RUN --port 8000

It needs only the serving install (docs/serving.md). It has no authentication and no TLS, so it
listens on loopback unless you pass --host.
"""

import argparse
import contextlib
import json
import traceback
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import raydal

MOST_BYTES = 10_000_000


def answer(model: raydal.Adaptation, body: bytes) -> dict[str, Any]:
    """Predict the rows in a request's body, or raise an `InputError` that says what is wrong."""
    try:
        rows = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise raydal.InputError(f"the body is not JSON: {error}") from None
    # Never pass on a string: predict would take it for the path of a file on this machine.
    if not isinstance(rows, dict | list):
        raise raydal.InputError("send one row as a JSON object, or several as a list of objects")
    result = raydal.predict(model, rows)
    assert result.predictions is not None
    return {
        "rows": [described(row) for row in result.predictions.to_pylist()],
        "drifted": result.drifted,
        "trust": result.trust,
        "warnings": [warning.message for warning in result.warnings],
    }


def described(row: dict[str, Any]) -> dict[str, Any]:
    """One row of raydal's predictions, as the service returns it."""
    if "label" in row:
        found = {"prediction": row["label"], "confidence": row["confidence"], "set": row.get("set")}
    else:
        interval = [row["low"], row["high"]] if "low" in row else None
        found = {"prediction": row["prediction"], "interval": interval}
    familiar = not row["unfamiliar"] if "unfamiliar" in row else None
    return {"id": row["id"], **found, "familiar": familiar}


class Handler(BaseHTTPRequestHandler):
    timeout = 30  # Seconds to wait for a silent client.

    def __init__(self, model: raydal.Adaptation, *request: Any) -> None:
        self.model = model
        super().__init__(*request)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            return self.reply(411, {"error": "the request needs a Content-Length"})
        if int(length) > MOST_BYTES:
            return self.reply(413, {"error": f"send at most {MOST_BYTES:,} bytes at a time"})
        body = self.rfile.read(int(length))
        if self.path != "/predict":
            return self.reply(404, {"error": "send rows to /predict"})
        try:
            status, content = 200, answer(self.model, body)
        except ImportError as error:  # The run needs a package that this install lacks.
            status, content = 500, {"error": str(error)}
        except raydal.InputError as error:
            status, content = 400, {"error": str(error)}
        except Exception:
            traceback.print_exc()
            status, content = 500, {"error": "the prediction failed: see the service's log"}
        return self.reply(status, content)

    def reply(self, status: int, content: dict[str, Any]) -> None:
        body = json.dumps(content, default=str).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a run of raydal adapt over HTTP.")
    parser.add_argument("run", help="the run's folder")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port")
    flags = parser.parse_args()
    try:
        model = raydal.load(flags.run)
    except raydal.InputError as error:
        parser.error(str(error))
    if not isinstance(model, raydal.Adaptation):
        parser.error(f"{flags.run} is a run of {model.job}, and not of adapt")
    with ThreadingHTTPServer((flags.host, flags.port), partial(Handler, model)) as server:
        print(f"Listening on http://{flags.host}:{server.server_port}/predict", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
