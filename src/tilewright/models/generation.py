"""Generating answers token by token, for one prompt or for several in step."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, Self, TypeAlias

from tilewright.dtypes import Array
from tilewright.models.context import Prefix, Request, Runner
from tilewright.models.decoders.network import Network
from tilewright.models.defaults import Defaults
from tilewright.models.options import Options
from tilewright.models.penalties import Penalties
from tilewright.models.sampling import Sampler
from tilewright.models.streaming import StopStrings, TextStream
from tilewright.models.tokenizer import Tokenizer

FinishReason: TypeAlias = Literal["stop", "length", "context"]

# The most prompts that are decoded in step, each with a cache. More would gain little: by then arithmetic, and not
# the reading of the weights, takes the time.
MAX_BATCH = 32


class Completion(str):
    """A model's text, which also tells why it ended.

    `finish_reason` is "stop" for an end token or a stop string, "length" for `max_tokens`, and "context" when the
    model's context is full. `ids` are the tokens that it generated, less an end token.
    """

    __module__ = "tilewright.models"  # the name that pickles hold

    finish_reason: FinishReason
    ids: list[int]


class Answer:
    """One prompt's answer, as it grows."""

    def __init__(
        self, prompt: list[int], options: Options, defaults: Defaults, tokenizer: Tokenizer, network: Network
    ) -> None:
        self.ids = prompt.copy()  # and then the answer's
        self.prompt_length = len(prompt)
        self._max_tokens = options.max_tokens
        self._max_length = network.max_length
        self._end_ids = {*defaults.end_ids, *(tokenizer.special.get(stop) for stop in options.stop)}
        self._penalties = Penalties(options, defaults, prompt, network.vocabulary)
        self._sampler = Sampler(options)
        self._text = TextStream(tokenizer.text, prompt)
        self._stops = StopStrings(options.stop, tokenizer.special)
        self._fragments: list[str] = []
        self.finish_reason = self._limit_reached()

    def advance(self, logits: Array) -> str:
        """Chooses the next token, and gives the text that is certain from now on."""
        token = self._sampler.choose(self._penalties.applied(logits))
        if token in self._end_ids:
            self.finish_reason = "stop"
            text = ""
        else:
            self.ids.append(token)
            self._penalties.note(token)
            self.finish_reason = self._limit_reached()
            text = self._text.add(token) + self._stops.marks.get(token, "")

        if self.finish_reason:
            fragment = self._stops.add(text + self._text.rest(), is_last=True)
        else:
            fragment = self._stops.add(text)
        if self._stops.found:
            self.finish_reason = "stop"
        self._fragments.append(fragment)
        return fragment

    def completion(self) -> Completion:
        assert self.finish_reason
        completion = Completion("".join(self._fragments))
        completion.finish_reason = self.finish_reason
        completion.ids = self.ids[self.prompt_length :]
        return completion

    def _limit_reached(self) -> FinishReason | None:
        if len(self.ids) - self.prompt_length == self._max_tokens:
            return "length"
        return "context" if len(self.ids) == self._max_length else None


def generate_together(runner: Runner, answers: Sequence[Answer]) -> None:
    """Finishes every answer. One run of the network serves them all, and one that ends gives its place to the next."""
    waiting = (answer for answer in answers if not answer.finish_reason)
    running: dict[Answer, Prefix] = {}
    while True:
        for answer in islice(waiting, MAX_BATCH - len(running)):
            running[answer] = runner.new_prefix()
        if not running:
            return
        logits = runner.logits([Request(prefix, answer.ids) for answer, prefix in running.items()])
        for answer, row in zip(running, logits, strict=True):
            answer.advance(row)
        running = {answer: prefix for answer, prefix in running.items() if not answer.finish_reason}


class Stream(Iterator[str]):
    """An answer's text, a fragment at a time. `finish_reason` and `ids` are as a `Completion`'s, so far."""

    def __init__(self, answer: Answer, fragments: Iterator[str]) -> None:
        self._answer = answer
        self._fragments = fragments

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._fragments)

    @property
    def finish_reason(self) -> FinishReason | None:
        return self._answer.finish_reason

    @property
    def ids(self) -> list[int]:
        return self._answer.ids[self._answer.prompt_length :]
