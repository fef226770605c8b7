"""`Decoder`: a language model that continues text."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tilewright.forks import cached_property
from tilewright.models.context import Context, Runner
from tilewright.models.decoders import FAMILIES
from tilewright.models.decoders.network import Network
from tilewright.models.defaults import Defaults
from tilewright.models.extra import needed
from tilewright.models.files import Files
from tilewright.models.generation import Answer
from tilewright.models.ids import as_ids
from tilewright.models.model import Model
from tilewright.models.options import Options, whole_number
from tilewright.models.scheduler import Scheduler
from tilewright.models.stream import Stream
from tilewright.models.templates import ChatTemplate, Messages
from tilewright.models.tokenizer import BREAK, check_text
from tilewright.models.weights import Weights

_SCHEMAS = "tilewright.models.schemas"


class PromptTooLongError(ValueError):
    """The server gives it a code of its own, on which clients shorten a conversation."""


def read_network(files: Files, weights: Weights) -> Network:
    config = files.config("config.json")
    config.choice("is_causal", (True,), True)
    return FAMILIES[config.choice("model_type", FAMILIES)](config, weights)


class Decoder(Model):
    """A language model that continues text. `tw.models.load` makes one, and many threads may use it at once."""

    __module__ = "tilewright.models"  # the name that pickles hold

    def __init__(self, files: Files, weights: Weights) -> None:
        super().__init__(files, weights)
        self._defaults = Defaults.read(files)
        self._template = ChatTemplate(files, self._found_tokenizer)
        self._runner = Runner(read_network(files, weights))
        self._scheduler = Scheduler(self._runner)

    @property
    def max_length(self) -> int:
        """The most tokens that a prompt and its answer may have together."""
        return self._runner.network.max_length

    @property
    def chat_template(self) -> str | None:
        """The Jinja program that lays a conversation out. A model that has none can only continue plain text."""
        return self._template.source

    @property
    def cache_budget(self) -> int:
        """The most bytes that the caches of the answers in progress take together. One answer may always run."""
        return self._scheduler.budget

    @cache_budget.setter
    def cache_budget(self, nbytes: int) -> None:
        self._scheduler.budget = whole_number("cache_budget", nbytes, least=0)

    def context(self) -> Context:
        """An empty sequence, which keeps what the model has read from one call to the next."""
        return Context(self._runner)

    def generate(self, prompt: Any, *, context: Context | None = None, **options: Any) -> Any:
        """The text that follows `prompt`, a string or a list of ids, as a `Completion`. A list of prompts gives a list.

        A `temperature` of 0 always takes the likeliest token. Above 0, tokens are drawn at random, by `seed`, from
        those that `top_k`, `top_p` and `min_p` leave. `repetition_penalty`, `presence_penalty`, `frequency_penalty`
        and `logit_bias` change the logits first. The text obeys a JSON `schema`, and ends at `max_tokens` or before
        the first of the `stop` strings. `logprobs` is how many of the likeliest tokens to report beside each.

        A `context` saves reading the tokens that it shares with the start of the prompt, and afterwards holds the
        prompt and the answer.
        """
        checked = Options.checked(options, self._defaults.options)
        if isinstance(prompt, list | tuple) and not _is_ids(prompt):
            return self._complete_all([self._prompt_ids(each) for each in prompt], checked, context)
        return self._stream(self._prompt_ids(prompt), checked, context)._whole()

    def chat(
        self,
        messages: Messages | Sequence[Messages],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_options: Mapping[str, Any] | None = None,
        context: Context | None = None,
        **options: Any,
    ) -> Any:
        """The assistant's answer to `messages`, such as `[{"role": "user", "content": "Hello"}]`.

        A list of conversations gives a list of answers. The template gets `tools`, which describe functions, and each
        of `template_options` as a variable. The other options are those of `generate`.
        """
        checked = Options.checked(options, self._defaults.options)
        if isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple):
            prompts = [self._chat_ids(each, tools, template_options) for each in messages]
            return self._complete_all(prompts, checked, context)
        return self._stream(self._chat_ids(messages, tools, template_options), checked, context)._whole()

    def stream(
        self,
        prompt_or_messages: Any,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_options: Mapping[str, Any] | None = None,
        context: Context | None = None,
        **options: Any,
    ) -> Stream:
        """The text of `generate` or `chat`, in fragments. A `context` changes only once the last is read."""
        checked = Options.checked(options, self._defaults.options)
        if not (isinstance(prompt_or_messages, str) or _is_ids(prompt_or_messages)):
            return self._stream(self._chat_ids(prompt_or_messages, tools, template_options), checked, context)
        if tools or template_options:
            raise ValueError("tools and template_options are for messages, and a prompt has no template")
        return self._stream(self._prompt_ids(prompt_or_messages), checked, context)

    def render(
        self,
        messages: Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> str:
        """The text of the prompt that `chat` makes. In it, a message's spelling of a special token looks like one."""
        return self._template.render(messages, tools, template_options).replace(BREAK, "")

    def _stream(self, prompt: list[int], options: Options, context: Context | None) -> Stream:
        if context is not None and not isinstance(context, Context):
            raise TypeError(f"context must come from decoder.context(), and is a {type(context).__name__}")
        if context is not None and context._runner is not self._runner:
            raise ValueError("the context belongs to another decoder")
        return Stream(self._scheduler, self._new_answer(prompt, options), context)

    def _complete_all(self, prompts: list[list[int]], options: Options, context: Context | None) -> list[Any]:
        if context is not None:
            raise ValueError("a context holds one sequence, so it cannot be given with a list of prompts")
        answers = [self._new_answer(prompt, options) for prompt in prompts]
        self._scheduler.finish(answers)
        return [answer.completion() for answer in answers]

    def _new_answer(self, prompt: list[int], options: Options) -> Answer:
        if self._defaults.refusal:
            raise ValueError(f"{self._files.name} cannot generate, because of {self._defaults.refusal}")
        if not (prompt := prompt or self._defaults.start_ids):
            raise ValueError("the prompt is empty, and the model has no token to begin a text with")
        if len(prompt) > self.max_length:
            raise self._too_long(len(prompt))
        network = self._runner.network
        constraint = options.schema and needed(_SCHEMAS).Constraint(
            self._indexed, options.schema, self._defaults.end_ids
        )
        ids = as_ids(prompt, network.vocabulary).tolist()
        return Answer(ids, options, self._defaults, self._tokenizer, network, constraint or None)

    @cached_property
    def _indexed(self) -> Any:
        return needed(_SCHEMAS).indexed_vocabulary(self._tokenizer, self._runner.network.vocabulary)

    def _too_long(self, tokens: object) -> ValueError:
        return PromptTooLongError(f"the prompt has {tokens} tokens, and the model's context holds {self.max_length}")

    def _ids_of(self, text: str, *, framed: bool) -> list[int]:
        """A text that is far too long is refused from its start."""
        if len(self._tokenizer.shortened(text, self.max_length)) < len(text):
            raise self._too_long(f"more than {self.max_length}")
        return self._tokenizer.ids(text, framed=framed)

    def _prompt_ids(self, prompt: Any) -> list[int]:
        if _is_ids(prompt):
            return list(as_ids(prompt, self._runner.network.vocabulary, "the prompt").tolist())
        if not isinstance(prompt, str):
            raise TypeError(f"a prompt must be a string or ids, not {type(prompt).__name__}; chat() takes messages")
        return self._ids_of(check_text(prompt, "the prompt"), framed=True)

    def _chat_ids(self, messages: Any, tools: Any = None, template_options: Any = None) -> list[int]:
        """A template writes the special tokens itself, the one that begins a text among them."""
        text = check_text(self._template.render(messages, tools, template_options), "the conversation")
        ids = self._ids_of(text, framed=False)
        if BREAK in text:
            self._tokenizer.check_breaks(text, ids)
        return ids


def _is_ids(prompt: object) -> bool:
    if isinstance(prompt, list | tuple):
        return bool(prompt) and isinstance(prompt[0], Integral)
    return isinstance(prompt, np.ndarray | range)
