"""`Answer`: one prompt's answer, from each token's logits to its text."""

from typing import TYPE_CHECKING, Literal, TypeAlias

from tilewright.dtypes import Array
from tilewright.models.decoders.network import Network
from tilewright.models.defaults import Defaults
from tilewright.models.options import Options
from tilewright.models.penalties import Penalties
from tilewright.models.sampling import Logprob, Sampler, logprob_of
from tilewright.models.streaming import StopStrings, TextStream
from tilewright.models.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tilewright.models.schemas import Constraint

FinishReason: TypeAlias = Literal["stop", "length", "context"]


class Completion(str):
    """A model's text, which also tells why it ended.

    `finish_reason` is "stop" for an end token or a stop string, "length" for `max_tokens`, and "context" when the
    model's context is full. `ids` are the tokens that it generated, less an end token. `logprobs` has a `Logprob` for
    each, if that option was given, and `prompt_tokens` counts the prompt's.
    """

    __module__ = "tilewright.models"  # the name that pickles hold

    finish_reason: FinishReason
    ids: list[int]
    logprobs: list[Logprob] | None = None
    prompt_tokens: int = 0


class Answer:
    """It grows a token at a time. `fragments` has the text that became certain with each."""

    def __init__(
        self,
        prompt: list[int],
        options: Options,
        defaults: Defaults,
        tokenizer: Tokenizer,
        network: Network,
        constraint: "Constraint | None",
    ) -> None:
        self.ids = prompt.copy()  # and then the answer's
        self.prompt_length = len(prompt)
        self._max_tokens = options.max_tokens
        self._max_length = network.max_length
        self._end_ids = {*defaults.end_ids, *(tokenizer.special.get(stop) for stop in options.stop)}
        self._penalties = Penalties(options, defaults, prompt, network.vocabulary)
        self._constraint = constraint
        self._rivals = options.logprobs
        self._sampler = Sampler(options)
        self._text = TextStream(tokenizer.text, prompt)
        self._stops = StopStrings(options.stop, tokenizer.special)
        self.fragments: list[str] = []
        self.logprobs: list[Logprob] | None = None if options.logprobs is None else []
        self.finish_reason = self._limit_reached()

    @property
    def room(self) -> int:
        """How many more tokens it may get."""
        return min(self.prompt_length + self._max_tokens, self._max_length) - len(self.ids)

    def advance(self, logits: Array) -> int:
        """Chooses the next token."""
        adjusted = self._penalties.applied(logits)
        token = self._sampler.choose(self._constraint.applied(adjusted) if self._constraint else adjusted)
        if token in self._end_ids:
            self.finish_reason = "stop"
            text = ""
        else:
            self._append(token, logits)
            text = self._text.add(token) + self._stops.marks.get(token, "")

        if self.finish_reason:
            fragment = self._stops.add(text + self._text.rest(), is_last=True)
        else:
            fragment = self._stops.add(text)
        if self._stops.found:
            self.finish_reason = "stop"
        self.fragments.append(fragment)
        return token

    def completion(self) -> Completion:
        assert self.finish_reason
        completion = Completion("".join(self.fragments))
        completion.finish_reason = self.finish_reason
        completion.ids = self.ids[self.prompt_length :]
        completion.logprobs = self.logprobs
        completion.prompt_tokens = self.prompt_length
        return completion

    def _append(self, token: int, logits: Array) -> None:
        self.ids.append(token)
        self._penalties.note(token)
        if self.logprobs is not None:
            self.logprobs.append(logprob_of(token, logits, self._rivals or 0))
        if self._constraint:
            self._constraint.note(token)
        self.finish_reason = "stop" if self._constraint and self._constraint.is_complete else self._limit_reached()

    def _limit_reached(self) -> FinishReason | None:
        if len(self.ids) - self.prompt_length == self._max_tokens:
            return "length"
        return "context" if len(self.ids) == self._max_length else None
