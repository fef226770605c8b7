"""`Batcher`: the texts of all the requests that wait, through an encoder together.

No request waits for company: a batch is whatever arrived while the one before it ran. A text's result does not depend
on its batch.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

_BATCH = 64  # texts. A long request goes in parts of this many, and others get in between.


class _Part(NamedTuple):
    texts: Sequence[Any]
    results: "asyncio.Future[Sequence[Any]]"


class Batcher:
    def __init__(self, compute: Callable[[list[Any]], Sequence[Any]], threads: Executor) -> None:
        self._compute = compute
        self._threads = threads
        self._waiting: deque[_Part] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def results(self, texts: Sequence[Any]) -> list[Any]:
        found: list[Any] = []
        for start in range(0, len(texts), _BATCH):
            part = _Part(texts[start : start + _BATCH], asyncio.get_running_loop().create_future())
            self._waiting.append(part)
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            found += await part.results
        return found

    async def _work(self) -> None:
        while self._waiting:
            batch: list[_Part] = []
            while self._waiting and sum(len(part.texts) for part in batch) < _BATCH:
                if not (part := self._waiting.popleft()).results.cancelled():
                    batch.append(part)
            if batch:
                await self._run(batch)

    async def _run(self, batch: list[_Part]) -> None:
        """If a batch fails, each of its parts runs alone, so that only those at fault get the error."""
        texts = [text for part in batch for text in part.texts]
        try:
            results = await asyncio.get_running_loop().run_in_executor(self._threads, self._compute, texts)
        except Exception as error:
            if len(batch) > 1:
                for part in batch:
                    await self._run([part])
            elif not batch[0].results.cancelled():
                batch[0].results.set_exception(error)
            return
        for part in batch:
            if not part.results.cancelled():
                part.results.set_result(results[: len(part.texts)])
            results = results[len(part.texts) :]
