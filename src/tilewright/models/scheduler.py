"""`Scheduler`: every answer that a decoder is writing, for all its callers, in one run of the network a step.

It has no thread. A caller that waits for text takes steps itself, which serve everyone, unless another caller is
taking one. Answers join and leave between steps. A cache only saves work, so any may be shared or dropped at will.
"""

import os
import weakref
from _thread import RLock
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue

from tilewright.dtypes import Array
from tilewright.forks import undivided
from tilewright.ir import ceil_div
from tilewright.kernels.attention.pages import PAGE
from tilewright.models.context import CHUNK, Prefix, Request, Runner, shared_length
from tilewright.models.generation import Answer
from tilewright.models.guessing import Guesser
from tilewright.nn.cache import bytes_of_a_page

# The most answers in a step. More would gain little: by then arithmetic, and not reading the weights, takes the time.
MAX_BATCH = 32
_MOST_ROWS = 12  # that guesses bring a step up to, for the same reason
_LEAST_SHARED = 16  # tokens that are worth copying a page for
_MOST_UNREAD = 32  # fragments, after which a stream waits for its reader
_MOST_KEPT = 64  # caches of finished answers
_NAP = 0.05  # seconds, after which a caller looks again, should Ctrl-C have kept another from waking it


class Job:
    """An answer in the scheduler's care. `bell` wakes its caller. `read` counts the fragments that a stream gave."""

    def __init__(self, answer: Answer, bell: "SimpleQueue[None]") -> None:
        self.answer = answer
        self.bell = bell
        self.read: int | None = None
        self.prefix: Prefix | None = None
        self.cached = 0  # how many of the answer's ids the prefix holds
        self.guesser = Guesser(answer.ids)
        self.error: Exception | None = None
        self.is_over = bool(answer.finish_reason)

    def resume_from(self, prefix: Prefix | None) -> None:
        if prefix:
            prefix.rewind_for(self.answer.ids, len(self.answer.ids) - 1)
        self.prefix, self.cached = prefix, len(prefix.cache) if prefix else 0

    def end(self, error: Exception | None = None) -> None:
        """Any thread may call it."""
        self.error = error
        self.is_over = True
        self.bell.put(None)

    @property
    def is_paused(self) -> bool:
        return self.read is not None and len(self.answer.fragments) - self.read >= _MOST_UNREAD


def _is_any_over(jobs: list[Job]) -> bool:
    return any(job.is_over for job in jobs)


class _Callers:
    """Those of one process. A forked child starts with none."""

    def __init__(self) -> None:
        self.jobs: dict[weakref.ref[Job], None] = {}  # oldest first; one that its caller drops is gone
        self.waiting: dict[SimpleQueue[None], None] = {}
        self.stepping = RLock()  # which knows its owner


class Scheduler:
    def __init__(self, runner: Runner) -> None:
        self.budget = 2**31  # bytes, in which a shared page counts for each cache that has it
        self.guesses = True
        self.keeps_caches = False  # of finished answers, for later prompts that begin alike
        self._runner = runner
        self._page_bytes = 0  # found at the first step, since a config that is damaged may claim any size
        self._kept: list[Prefix] = []  # latest first
        self._prefers_short = True  # in the last step
        self._callers: dict[int, _Callers] = {}

    def finish(self, answers: Iterable[Answer]) -> None:
        """Only a batch is in line at a time, so that a long list does not hold other callers up."""
        bell: SimpleQueue[None] = SimpleQueue()
        later = (Job(answer, bell) for answer in answers)
        jobs: list[Job] = []
        try:
            while jobs := [*jobs, *islice(later, MAX_BATCH - len(jobs))]:
                self.wait(jobs, partial(_is_any_over, jobs))
                over = [job for job in jobs if job.is_over]
                if errors := [job.error for job in over if job.error]:
                    raise errors[0]
                jobs = [job for job in jobs if job not in over]
        finally:
            for job in jobs:
                job.end()

    def wait(self, jobs: list[Job], is_ready: Callable[[], bool]) -> None:
        """Puts one caller's jobs in line, if they are not yet, and returns once it has what it waits for."""
        callers = self._callers.get(os.getpid()) or self._callers.setdefault(os.getpid(), _Callers())
        bell = jobs[0].bell
        callers.jobs.update(dict.fromkeys(map(weakref.ref, jobs)))
        try:
            callers.waiting[bell] = None
            while not is_ready():
                if not self._try_step(callers, bell):
                    with suppress(Empty):
                        bell.get(timeout=_NAP)
        finally:
            callers.waiting.pop(bell, None)
            for successor in list(callers.waiting)[:1]:
                successor.put(None)

    def _try_step(self, callers: _Callers, bell: "SimpleQueue[None]") -> bool:
        try:
            if is_ours := callers.stepping.acquire(blocking=False):
                self._step(callers, bell)
            return is_ours
        finally:
            try:  # noqa: SIM105  (Ctrl-C could fall inside `suppress`)
                callers.stepping.release()
            except RuntimeError:  # another thread has it
                pass

    def _step(self, callers: _Callers, bell: "SimpleQueue[None]") -> None:
        requests = self._plan(self._admit(callers))
        outcomes = self._run(requests) if requests else []
        advance = partial(self._advance, outcomes)
        if all(job.bell is bell for job in requests):
            advance()
        else:  # Ctrl-C is meant for this caller, and must not leave another's answer half advanced
            undivided(advance)

    def _admit(self, callers: _Callers) -> list[Job]:
        """The oldest jobs that fit. The budget's rest goes to paused jobs, and then to kept caches."""
        jobs = []
        for reference in list(callers.jobs):
            if (job := reference()) is None or job.is_over:
                del callers.jobs[reference]
            else:
                jobs.append(job)
        admitted: list[Job] = []
        self._page_bytes = self._page_bytes or bytes_of_a_page(self._runner.network.new_cache())
        pages = self.budget // self._page_bytes
        for job, is_paused in sorted(((job, job.is_paused) for job in jobs), key=lambda pair: pair[1]):
            may_run = not is_paused and len(admitted) < MAX_BATCH
            if may_run or job.prefix:
                pages -= ceil_div(len(job.answer.ids), PAGE)
            if may_run and (pages >= 0 or not admitted):
                admitted.append(job)
            elif pages < 0:
                job.resume_from(None)
        self._kept = [prefix for prefix in self._kept if (pages := pages - ceil_div(len(prefix.cache), PAGE)) >= 0]
        return admitted

    def _plan(self, jobs: list[Job]) -> dict[Job, Request]:
        """Each answer that is being written gets a token. What is left of a chunk goes to prompts.

        The oldest and the shortest go first by turns, so that neither kind waits for all of the other.
        """
        requests = {}
        writing = [job for job in jobs if job.cached == len(job.answer.ids) - 1]
        most_guessed = _MOST_ROWS // max(len(writing), 1) - 1 if self.guesses else 0
        room = CHUNK
        for job in writing:
            ids = job.answer.ids
            most = min(most_guessed, job.answer.room - 1, -len(ids) % PAGE)  # a guess is not worth a new page
            guess = job.guesser.guess(most) if most > 0 else []
            requests[job] = self._request(job, ids + guess, wanted=1 + len(guess))
            room -= 1 + len(guess)
        self._prefers_short = not self._prefers_short
        for job in sorted(jobs, key=lambda job: len(job.answer.ids) - job.cached) if self._prefers_short else jobs:
            if room > 0 and job not in requests and self._take_shared_start(job, jobs, requests):
                ids = job.answer.ids[: job.cached + room]
                requests[job] = self._request(job, ids, wanted=int(len(ids) == len(job.answer.ids)))
                room -= len(ids) - job.cached
        return requests

    def _request(self, job: Job, ids: list[int], wanted: int) -> Request:
        job.prefix = prefix = job.prefix or self._runner.new_prefix()
        return Request(prefix, ids, wanted)

    def _take_shared_start(self, job: Job, jobs: list[Job], requests: dict[Job, Request]) -> bool:
        """Takes over the pages of the cache that has most of its prompt. False if this step will add to those."""
        ids = job.answer.ids

        def held(prefix: Prefix) -> int:
            return shared_length(prefix.ids, ids, min(len(prefix.cache), len(ids) - 1))

        donor = max([*self._kept, *filter(None, (other.prefix for other in jobs))], key=held, default=None)
        best = max(job.cached, held(donor) if donor else 0)
        if any(shared_length(request.ids, ids, len(ids) - 1) >= best + _LEAST_SHARED for request in requests.values()):
            return False
        if donor and best >= job.cached + _LEAST_SHARED:
            job.resume_from(donor.copy())
        return True

    def _run(self, requests: dict[Job, Request]) -> list[tuple[Job, Request, Array]]:
        """If a step fails, each of its jobs runs alone, so that only those at fault get the error."""
        try:
            logits = self._runner.logits(list(requests.values()))
        except Exception as error:
            if len(requests) == 1:
                next(iter(requests)).end(error)
                return []
            return [outcome for job, request in requests.items() for outcome in self._run({job: request})]
        outcomes = []
        for job, request in requests.items():
            outcomes.append((job, request, logits[: request.wanted]))
            logits = logits[request.wanted :]
        return outcomes

    def _advance(self, outcomes: list[tuple[Job, Request, Array]]) -> None:
        for job, request, rows in outcomes:
            answer = job.answer
            guess = request.ids[len(answer.ids) :]
            right = 0
            try:
                for row, guessed in zip(rows, [*guess, None], strict=False):
                    if answer.advance(row) != guessed or answer.finish_reason:
                        break
                    right += 1
            except Exception as error:
                job.end(error)
                continue
            if guess:
                job.guesser.learn(right)
            job.cached = min(len(request.ids), len(answer.ids) - 1)
            if answer.finish_reason:
                self._keep(request.prefix)
                job.end()
            elif job.read is not None and job.bell.empty():
                job.bell.put(None)

    def _keep(self, prefix: Prefix) -> None:
        """It takes the place of those that it has nearly all of, such as a conversation's earlier turns."""

        def is_covered(older: Prefix) -> bool:
            return shared_length(older.ids, prefix.ids, len(older.cache)) > len(older.cache) - _LEAST_SHARED

        if self.keeps_caches and len(prefix.cache) >= _LEAST_SHARED:
            self._kept = [prefix.copy(), *(older for older in self._kept if not is_covered(older))][:_MOST_KEPT]
