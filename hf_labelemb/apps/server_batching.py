"""Reading the texts of several requests together."""

import asyncio
from collections import deque
from itertools import chain

from hf_labelemb.models.answers import Answers
from hf_labelemb.runtime.model import Model

_BATCH_TEXTS = 64


class Batcher:
    """Answers one task in a thread. Requests that arrive meanwhile form the next batch, so a lone one never waits."""

    def __init__(self, model: Model, task: str) -> None:
        self.model, self.task = model, task
        self.waiting: deque[tuple[list[str], asyncio.Future[Answers]]] = deque()
        self.worker: asyncio.Task[None] | None = None

    async def answers(self, texts: list[str]) -> Answers:
        reply = asyncio.get_running_loop().create_future()
        self.waiting.append((texts, reply))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._work())
        return await reply

    def _read(self, texts: list[str]) -> Answers:
        return self.model.reader(self.task).answers(*self.model.tokenize(texts))

    async def _work(self) -> None:
        while self.waiting:
            batch, count = [], 0
            while self.waiting and count < _BATCH_TEXTS:
                batch.append(self.waiting.popleft())
                count += len(batch[-1][0])
            texts = list(chain.from_iterable(texts for texts, _ in batch))
            (found,) = await asyncio.gather(asyncio.to_thread(self._read, texts), return_exceptions=True)
            first = 0
            for own, reply in batch:
                if reply.cancelled():
                    pass
                elif isinstance(found, BaseException):
                    reply.set_exception(found)
                else:
                    reply.set_result(found.part(first, first + len(own)))
                first += len(own)
