"""`labelemb serve`, through its application and once as a process."""

import asyncio
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from fastapi.testclient import TestClient
from huggingface_hub import InferenceClient

import hf_labelemb
from hf_labelemb.apps.server import create_app
from tests import toy

TEXTS = ["my refund invoice", "the server crash", ""]


@pytest.fixture(scope="module")
def model(make):
    return make().fit(*toy.three_tasks(120)).predictor.runtime


@pytest.fixture
def client(model):
    with TestClient(create_app(model, max_body_bytes=50_000)) as client:
        yield client


@pytest.mark.parametrize("task", ["team", "tags"])
def test_both_routes_give_the_models_decisions(client, model, task):
    texts = [*TEXTS, "urgent refund " * 2000]  # the last is read in a thread
    expected = model.classify(texts, task)
    assert client.post("/classify", json={"inputs": texts, "task": task}).json() == list(map(vars, expected))
    replies = client.post("/", json={"inputs": texts, "parameters": {"task": task}}).json()
    assert [[entry["label"] for entry in reply] for reply in replies] == [answer.labels for answer in expected]
    for text, reply in zip(texts, replies, strict=True):
        assert client.post("/", json={"inputs": text, "parameters": {"task": task}}).json() == [reply]
    assert client.post("/", json={"inputs": []}).json() == []


def test_scores_and_evidence_come_on_request(client, model):
    (found,) = client.post("/classify", json={"inputs": TEXTS[0], "top_k": 2, "evidence": True}).json()
    assert list(found["scores"].values()) == sorted(model.predict_proba(TEXTS[0])[0].tolist())[:0:-1]
    assert [span["weight"] for span in found["spans"]] == [span.weight for span in model.explain(TEXTS[0]).spans]
    assert len(client.post("/", json={"inputs": "hi", "parameters": {"top_k": None}}).json()[0]) == 3


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"a secret", 422, "JSON object"),
        (b'["a secret"]', 422, "JSON object"),
        (b'{"inputs": ["a secret", 3]}', 422, "list of up to"),
        (b'{"inputs": "a secret", "parameters": {"top_k": 0}}', 422, "parameters.top_k"),
        (b'{"inputs": "a secret", "parameters": {"colour": 1}}', 422, "parameters.colour"),
        (b'{"inputs": "a secret", "parameters": {"task": "mood"}}', 422, "Its tasks are"),
        (b'{"inputs": "a secret", "parameters": {"function_to_apply": "sigmoid"}}', 422, "from a softmax"),
        pytest.param(b" " * 50_001, 413, "--max-body-bytes", id="large"),
        pytest.param([b" " * 30_000] * 2, 413, "--max-body-bytes", id="large, with no length"),
    ],
)
def test_a_bad_request_is_refused_clearly(client, body, status, message):
    reply = client.post("/", content=body)
    assert (reply.status_code, message in reply.json()["error"], "secret" in reply.text) == (status, True, False)


def test_it_describes_itself(client):
    client.post("/", json={"inputs": TEXTS}), client.post("/", json={"inputs": TEXTS[0]}), client.post("/", content=b"")
    metrics = client.get("/metrics").text
    assert 'labelemb_answers_total{abstained="false",label="billing",task="team"} 2.0' in metrics
    assert 'labelemb_request_seconds_count{route="/",status="422"} 1.0' in metrics
    assert client.get("/health").json() == {"status": "ok"}
    assert [task["multi_label"] for task in client.get("/tasks").json()] == [False, False, True]
    body = client.get("/openapi.json").json()["paths"]["/"]["post"]["requestBody"]
    assert ("top_k" in str(body), "$ref" in str(body)) == (True, False)


def test_requests_to_a_transformer_share_batches(trained, monkeypatch):
    model, texts, sizes = hf_labelemb.load(trained("mtle")), toy.tickets(30, seed=1)[0], []
    expected, app, reader = model.predict(texts), create_app(model), model.reader()
    answers = reader.answers
    monkeypatch.setattr(reader, "answers", lambda ids, lengths: sizes.append(len(lengths)) or answers(ids, lengths))

    async def ask_at_once():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://server") as client:
            return await asyncio.gather(*(client.post("/", json={"inputs": text}) for text in texts))

    assert [reply.json()[0][0]["label"] for reply in asyncio.run(ask_at_once())] == list(expected)
    assert (sum(sizes), len(sizes) < 10) == (30, True)


def test_a_port_in_use_is_reported(run, trained):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, said = run("serve", trained(), "--port", taken.getsockname()[1])
    assert (code, "Cannot listen" in said) == (1, True)


@pytest.mark.slow
def test_the_hubs_client_works_and_no_text_is_logged(trained):
    command = [sys.executable, "-m", "hf_labelemb", "serve", trained(), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:(\d+)", server.stdout.readline())
            client = InferenceClient(address[0], token="none")
            assert [one.label for one in client.text_classification("secret refund invoice")] == ["billing"]
            assert len(client.text_classification("секрет", top_k=3, function_to_apply="softmax")) == 3
            with socket.create_connection(("127.0.0.1", int(address[1])), timeout=10) as connection:
                connection.sendall(b"POST /?secret HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\n")
                assert connection.recv(12) == b"HTTP/1.1 413"  # before any of the body is sent
        finally:
            server.send_signal(signal.SIGINT)
        assert server.communicate(timeout=30)[0] == ""
