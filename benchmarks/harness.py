"""Running systems in processes of their own, and keeping the results as data."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
PEER_PYTHON = Path(".venv-peers/bin/python")
PEERS = {"fastText": "FastText", "model2vec": "Model2Vec", "SVM": "Svm", "SetFit": "SetFit"}
_PEER_SETTINGS = RESULTS / "peer_settings.json"


def in_new_process(python: str | Path, job: dict[str, Any]) -> dict[str, Any]:
    done = subprocess.run([python, "-m", "benchmarks.measure", json.dumps(job)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{job} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def peer_settings(data: Path, corpus: str, peer: str) -> dict[str, Any]:
    """The peer's best settings on validation rows. The search is slow, so its result is kept."""
    known = json.loads(_PEER_SETTINGS.read_text()) if _PEER_SETTINGS.exists() else {}
    if (key := f"{peer} on {corpus}") not in known:
        job = {
            "data": str(data),
            "corpus": corpus,
            "seed": 0,
            "factory": f"benchmarks.peers:{PEERS[peer]}",
            "tune": True,
        }
        known[key] = in_new_process(PEER_PYTHON, job)
        _write(_PEER_SETTINGS, known)
    return known[key]


def measure_peer(data: Path, corpus: str, peer: str, shots: int | None = None, **options: Any) -> dict[str, Any]:
    options = options if peer == "SetFit" else peer_settings(data, corpus, peer)
    job = {"data": str(data), "corpus": corpus, "shots": shots, "seed": 0, "options": options}
    result = in_new_process(PEER_PYTHON, job | {"factory": f"benchmarks.peers:{PEERS[peer]}"})
    return {"corpus": corpus, "system": peer, "seed": 0, **result}


def measure_ours(data: Path, corpus: str, preset: str, seed: int = 0, shots: int | None = None) -> dict[str, Any]:
    job = {"data": str(data), "corpus": corpus, "shots": shots, "seed": seed, "options": {"preset": preset}}
    result = in_new_process(sys.executable, job | {"factory": "benchmarks.ours:classifier"})
    return {"corpus": corpus, "system": preset, "seed": seed, **result}


def hardware() -> str:
    import torch

    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{os.cpu_count()} cores, {name}, {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}"


def save(suite: str, rows: list[dict[str, Any]]) -> None:
    rounded = [
        {key: float(f"{value:.5g}") if isinstance(value, float) else value for key, value in row.items()}
        for row in rows
    ]
    _write(RESULTS / f"{suite}.json", {"hardware": hardware(), "rows": rounded})


def _write(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
