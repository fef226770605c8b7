"""`Stream`: one caller's view of one answer."""

from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Self

from tilewright.models.context import Context
from tilewright.models.generation import Answer, Completion, FinishReason
from tilewright.models.sampling import Logprob
from tilewright.models.scheduler import Job, Scheduler


class Stream(Iterator[str]):
    """An answer's text, a fragment at a time. Its attributes are a `Completion`'s, as far as it has been read."""

    def __init__(self, scheduler: Scheduler, answer: Answer, context: Context | None) -> None:
        self.prompt_tokens = answer.prompt_length
        self.finish_reason: FinishReason | None = answer.finish_reason
        self._scheduler = scheduler
        self._answer = answer
        self._context = context
        self._job = Job(answer, SimpleQueue())
        self._read = 0  # fragments, of which each token has one
        self._has_begun = self._is_closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        job, fragments = self._job, self._answer.fragments
        while not self._is_closed:
            job.read = self._read
            self._wait(lambda: job.is_over or (len(fragments) > self._read and not self._answer.finish_reason))
            fragment = "".join(fragments[self._read : self._read + 1])
            self._read = min(self._read + 1, len(fragments))
            if job.is_over and self._read == len(fragments):
                self.finish_reason = None if job.error else self._answer.finish_reason
                if not fragment:
                    self._conclude()
            if fragment:
                return fragment
        raise StopIteration

    @property
    def ids(self) -> list[int]:
        return self._answer.ids[self.prompt_tokens : self.prompt_tokens + self._read]

    @property
    def logprobs(self) -> list[Logprob] | None:
        return None if self._answer.logprobs is None else self._answer.logprobs[: self._read]

    def close(self) -> None:
        """Gives the answer up, and frees its place and its cache. Any thread may call it."""
        self._is_closed = True
        self._job.end()
        self._job.prefix = None

    def _whole(self) -> Completion:
        """The whole answer, without waking for each fragment."""
        self._wait(lambda: self._job.is_over)
        self._conclude()
        return self._answer.completion()

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        try:
            if self._context is not None and not self._has_begun:
                self._job.resume_from(self._context._branch())
            self._has_begun = True
            if not is_ready():
                self._scheduler.wait([self._job], is_ready)
        except BaseException:
            self.close()
            raise

    def _conclude(self) -> None:
        error = self._job.error
        if self._context is not None and self._answer.finish_reason and not (error or self._is_closed):
            self._context._become(self._answer.ids, self._job.prefix)
        self.close()
        if error:
            raise error
