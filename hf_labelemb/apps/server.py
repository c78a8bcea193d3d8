"""A model over HTTP. docs/serving.md describes the routes. No text is ever logged."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from time import perf_counter
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from hf_labelemb.apps import server_schema as schema
from hf_labelemb.apps.server_batching import Batcher
from hf_labelemb.apps.server_metrics import Metrics
from hf_labelemb.data.texts import as_texts
from hf_labelemb.models.answers import Answer, Answers, hub_entry
from hf_labelemb.models.errors import InputError
from hf_labelemb.runtime.model import Model
from hf_labelemb.runtime.readers import CompiledReader, Reader

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 1_000_000
_INLINE_BYTES = 16_000  # a compiled model answers this much in less time than it takes to hand it to a thread
_NO_PARAMETERS = schema.HubParameters()
_REFUSALS: dict[Any, Any] = {
    413: {"model": schema.Refusal, "description": "The body is too large."},
    422: {"model": schema.Refusal, "description": "The request is not as described here."},
}


class _TooLargeError(Exception):
    pass


def _problem(error: ValidationError) -> str:
    """What is wrong with a body, without quoting it."""
    problems = error.errors(include_input=False)
    if problems[0]["type"] in ("json_invalid", "model_type") and not problems[0]["loc"]:
        return 'The body must be a JSON object in UTF-8, such as {"inputs": "a text"}.'
    if problems[0]["loc"][0] == "inputs":
        return f'"inputs" must be a text, or a list of up to {schema.MAX_TEXTS:,} texts.'
    return f"{'.'.join(map(str, problems[0]['loc'])):.100}: {problems[0]['msg']}."


class _Service:
    """The work behind the two routes that answer texts."""

    def __init__(self, model: Model, max_body_bytes: int) -> None:
        self.model, self.max_body_bytes, self.metrics = model, max_body_bytes, Metrics()
        self.batchers = {task: Batcher(model, task) for task in model.tasks_}
        for task in model.tasks_:  # so that no request waits for compiling or tracing
            model.reader(task).warm_up()
            for text in ("warm up", "warm é"):
                model.classify(text, task)
            model.answers("warm up", task)

    async def _body(self, request: Request) -> bytearray:
        declared = [value for name, value in request.scope["headers"] if name == b"content-length"]
        if declared and int(declared[0]) > self.max_body_bytes:
            raise _TooLargeError
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.max_body_bytes:
                raise _TooLargeError
        return body

    async def respond(self, route: str, request: Request, answer: Callable[[bytearray], Awaitable[Any]]) -> Response:
        start = perf_counter()
        try:
            status, reply = 200, await answer(await self._body(request))
        except _TooLargeError:
            limit = f"The body is larger than {self.max_body_bytes:,} bytes."
            status, reply = 413, {"error": f"{limit} Send less, or start the server with a higher --max-body-bytes."}
        except ValidationError as error:
            status, reply = 422, {"error": _problem(error)}
        except InputError as error:
            status, reply = 422, {"error": str(error)}
        except ClientDisconnect:
            status, reply = 400, {"error": "The body was cut short."}
        except Exception:
            self.metrics.count_request(route, 500, perf_counter() - start)
            raise
        self.metrics.count_request(route, status, perf_counter() - start)
        return Response(to_json(reply), status, media_type="application/json")

    async def _answers(self, reader: Reader, texts: list[str], body_bytes: int) -> Answers:
        if isinstance(reader, CompiledReader) and body_bytes <= _INLINE_BYTES:
            found = reader.answers(*self.model.tokenize(texts))
        else:
            found = await self.batchers[reader.task.name].answers(texts)
        for node, abstained in zip(found.nodes.tolist(), found.abstained.tolist(), strict=True):
            self.metrics.count_answer(reader.task.name, reader.task.node_values[node], abstained)
        return found

    async def hub_reply(self, body: bytearray) -> list[list[dict[str, Any]]]:
        asked = schema.HubRequest.model_validate_json(body)
        given, texts = asked.parameters or _NO_PARAMETERS, as_texts(asked.inputs)
        reader = self.model.reader(given.task)
        task, applied = reader.task, "sigmoid" if reader.task.multi_label else "softmax"
        if given.function_to_apply not in (None, applied):
            raise InputError(f"The scores of task {task.name!r} come from a {applied}. Leave out function_to_apply.")
        is_plain = len(texts) == 1 and given.top_k == 0 and not task.multi_label
        if is_plain and isinstance(reader, CompiledReader) and len(body) <= _INLINE_BYTES:  # one compiled call
            (one,) = self.model.classify(texts, given.task)
            self.metrics.count_answer(task.name, one.label, one.abstained)
            return [[hub_entry(one.label, one.score, one.abstained)]]
        return (await self._answers(reader, texts, len(body))).replies(given.top_k)

    def _evidence(self, texts: list[str], answers: list[Answer], task: str | None) -> list[list[dict[str, Any]]]:
        found = (self.model.explain(text, answer.label, task) for text, answer in zip(texts, answers, strict=True))
        return [list(map(asdict, explanation.spans)) for explanation in found]

    async def classified(self, body: bytearray) -> list[dict[str, Any]]:
        asked = schema.ClassifyRequest.model_validate_json(body)
        texts = as_texts(asked.inputs)
        found = await self._answers(self.model.reader(asked.task), texts, len(body))
        answers, extras = found.records(), dict[str, list[Any]]()
        if asked.top_k:
            extras["scores"] = [{str(label): row[label] for label in row} for row in found.ranked(asked.top_k)]
        if asked.evidence:
            extras["spans"] = await asyncio.to_thread(self._evidence, texts, answers, asked.task)
        return [vars(one) | {name: extras[name][row] for name in extras} for row, one in enumerate(answers)]


def create_app(model: Model, max_body_bytes: int = MAX_BODY_BYTES) -> FastAPI:
    """The server as an ASGI application, to run or to mount in another.

    Args:
        model: as from `hf_labelemb.load`.
        max_body_bytes: a larger request is refused before it is read.

    Returns:
        The application, ready to answer.
    """
    service, spec = _Service(model, max_body_bytes), model.spec
    app = FastAPI(title="Text classifier", version="1", redoc_url=None)

    # These two read their own bodies, which is quicker, and refuse a large one early.
    @app.post(
        "/",
        response_model=list[list[schema.HubEntry]],
        responses=_REFUSALS,
        openapi_extra=schema.request_body(schema.HubRequest),
    )
    async def text_classification(request: Request) -> Response:
        """The Hub's request. The reply holds a list of labels for each text, with the best first."""
        return await service.respond("/", request, service.hub_reply)

    @app.post(
        "/classify",
        response_model=list[schema.Classified],
        responses=_REFUSALS,
        openapi_extra=schema.request_body(schema.ClassifyRequest),
    )
    async def classify(request: Request) -> Response:
        """The decision for each text, and on request the likeliest labels and the evidence."""
        return await service.respond("/classify", request, service.classified)

    @app.get("/tasks")
    async def tasks() -> list[schema.TaskInfo]:
        """What the model can answer."""
        return [
            schema.TaskInfo(
                name=task.name, labels=task.values, multi_label=task.multi_label, default=task.name == spec.default_task
            )
            for task in spec.label_set.tasks
        ]

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Requests, answers and memory, for Prometheus."""
        return Response(service.metrics.page(), media_type=CONTENT_TYPE_LATEST)

    # FastAPI's work for each request outweighs a compiled model's, so the plain form of this route takes them first.
    app.router.routes.insert(0, Route("/", text_classification, methods=["POST"], include_in_schema=False))
    return app


def run(app: FastAPI, host: str, port: int) -> None:
    """Serve until interrupted. Requests under way are finished first. Port 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try --host or --port.") from error
    logging.getLogger("hf_labelemb.runtime").setLevel(logging.ERROR)  # or each unreadable text would log a line
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    logger.info(f"Serving on {address}. The routes are described at {address}/docs. Stop with Ctrl+C.")
    with listener:
        uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning")).run([listener])
