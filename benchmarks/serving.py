"""`labelemb serve` under wrk on loopback, beside a route of the same server that does nothing.

`python -m benchmarks.serving MODEL` is that server.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

from fastapi import Response

import hf_labelemb
from benchmarks.corpora import Corpus, Row, texts_of
from hf_labelemb.apps.server import create_app, run

CONNECTIONS = 64
_CASES = (("fast", "/empty", 15), ("fast", "/", 60), ("accurate", "/", 10))  # preset, route and seconds
_SCRIPT = """
local bodies, next = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    bodies[#bodies + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request()
  next = next % #bodies + 1
  return bodies[next]
end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


def _megabytes(address: str) -> float:
    with urlopen(f"{address}/metrics") as reply:
        return float(re.findall(r"^process_resident_memory_bytes (\S+)", reply.read().decode(), re.MULTILINE)[0]) / 1e6


def under_load(model: Path, route: str, seconds: int, texts: list[str]) -> Row:
    """One text a request, from `CONNECTIONS` connections. Memory is read after a tenth of the time, and at the end."""
    command = [sys.executable, "-m", "benchmarks.serving", str(model)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            address = next(found[0] for line in server.stderr or () if (found := re.search(r"http://[\d.]+:\d+", line)))
            script, bodies = Path(folder) / "load.lua", Path(folder) / "bodies.jsonl"
            script.write_text(_SCRIPT)
            bodies.write_text("".join(json.dumps({"inputs": text}) + "\n" for text in texts))
            load = [
                "wrk",
                "-t1",
                f"-c{CONNECTIONS}",
                f"-d{seconds}",
                "-s",
                str(script),
                address + route,
                "--",
                str(bodies),
            ]
            with subprocess.Popen(load, stdout=subprocess.PIPE, text=True) as wrk:
                time.sleep(seconds / 10)
                early = _megabytes(address)
                rate, p99, failures = wrk.communicate()[0].splitlines()[-1].split()
            memory = {"early_megabytes": early, "late_megabytes": _megabytes(address)}
        finally:
            server.terminate()
    return {"requests_per_second": float(rate), "p99_milliseconds": float(p99), "failures": int(failures), **memory}


def serving(data: Path) -> list[Row]:
    from benchmarks.shipping import saved  # imports torch, which the server's own process should not

    texts = texts_of(Corpus.load(data, "banking77").test)
    return [
        {"system": "empty route" if route == "/empty" else preset, "seconds": seconds}
        | under_load(saved(data, "banking77", preset), route, seconds, texts)
        for preset, route, seconds in _CASES
    ]


if __name__ == "__main__":
    app = create_app(hf_labelemb.load(sys.argv[1]))

    @app.post("/empty")
    async def empty() -> Response:
        return Response(b"[]", media_type="application/json")

    app.router.routes.insert(0, app.router.routes.pop())  # first, so that it waits for no other route
    run(app, "127.0.0.1", 0)
