"""`Decoder`: a language model that continues text."""

from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.models.context import Context, Runner
from tilewright.models.decoders import FAMILIES
from tilewright.models.defaults import Defaults
from tilewright.models.files import Files
from tilewright.models.generation import Answer, Completion, Stream, generate_together
from tilewright.models.ids import as_ids
from tilewright.models.model import Model
from tilewright.models.options import Options
from tilewright.models.templates import ChatTemplate, Messages
from tilewright.models.tokenizer import BREAK, check_text
from tilewright.models.weights import Weights


class Decoder(Model):
    """A language model that continues text. `tw.models.load` makes one, and many threads may use it at once."""

    __module__ = "tilewright.models"  # the name that pickles hold

    def __init__(self, files: Files, weights: Weights) -> None:
        super().__init__(files, weights)
        config = files.config("config.json")
        self._defaults = Defaults.read(files)
        self._template = ChatTemplate(files, self._found_tokenizer)
        config.choice("is_causal", (True,), True)
        network = FAMILIES[config.choice("model_type", FAMILIES)](config, weights)
        self._runner = Runner(network)

    @property
    def max_length(self) -> int:
        """The most tokens that a prompt and its answer may have together."""
        return self._runner.network.max_length

    @property
    def chat_template(self) -> str | None:
        """The Jinja program that lays a conversation out. A model that has none can only continue plain text."""
        return self._template.source

    def context(self) -> Context:
        """An empty sequence, which keeps what the model has read from one call to the next."""
        return Context(self._runner)

    def generate(
        self,
        prompt: str | Sequence[str],
        *,
        context: Context | None = None,
        **options: Any,
    ) -> Any:
        """The text that follows `prompt`, as a `Completion`. A list of prompts is decoded together, and gives a list.

        A `temperature` of 0 always takes the likeliest token. Above 0, tokens are drawn at random, from the `top_k`
        likeliest and of those the fewest whose probabilities add up to `top_p`. The text ends before the first of
        the `stop` strings. A `context` saves reading the tokens that it shares with the start of the prompt, and
        afterwards holds the prompt and the answer.
        """
        checked = Options.checked(options, self._defaults.options)
        if isinstance(prompt, str):
            return self._complete(self._prompt_ids(prompt), checked, context)
        if not isinstance(prompt, list | tuple):
            raise TypeError(f"prompt must be a string or a list of strings, not {type(prompt).__name__}")
        return self._complete_all([self._prompt_ids(text) for text in prompt], checked, context)

    def chat(
        self,
        messages: Messages | Sequence[Messages],
        *,
        context: Context | None = None,
        **options: Any,
    ) -> Any:
        """The assistant's answer to `messages`, such as `[{"role": "user", "content": "Hello"}]`.

        A list of conversations gives a list of answers. The options are those of `generate`.
        """
        checked = Options.checked(options, self._defaults.options)
        if isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple):
            return self._complete_all([self._chat_ids(each) for each in messages], checked, context)
        return self._complete(self._chat_ids(messages), checked, context)

    def stream(
        self,
        prompt_or_messages: str | Messages,
        *,
        context: Context | None = None,
        **options: Any,
    ) -> Stream:
        """The text of `generate` or `chat`, in fragments. A `context` changes only once the last is read."""
        checked = Options.checked(options, self._defaults.options)
        is_text = isinstance(prompt_or_messages, str)
        ids = self._prompt_ids(prompt_or_messages) if is_text else self._chat_ids(prompt_or_messages)
        answer = self._new_answer(ids, checked)
        return Stream(answer, self._fragments(answer, self._own(context)))

    def _complete(self, prompt: list[int], options: Options, context: Context | None) -> Completion:
        answer = self._new_answer(prompt, options)
        for _ in self._fragments(answer, self._own(context)):
            pass
        return answer.completion()

    def _complete_all(self, prompts: list[list[int]], options: Options, context: Context | None) -> list[Completion]:
        if context is not None:
            raise ValueError("a context holds one sequence, so it cannot be given with a list of prompts")
        answers = [self._new_answer(prompt, options) for prompt in prompts]
        generate_together(self._runner, answers)
        return [answer.completion() for answer in answers]

    def _fragments(self, answer: Answer, context: Context) -> Iterator[str]:
        while not answer.finish_reason:
            if fragment := answer.advance(context._logits(answer.ids)[0]):
                yield fragment
        context._ids = answer.ids

    def _new_answer(self, prompt: list[int], options: Options) -> Answer:
        if len(prompt) > self.max_length:
            raise self._too_long(len(prompt))
        if not (prompt := prompt or self._defaults.start_ids):
            raise ValueError("the prompt is empty, and the model has no token to begin a text with")
        network = self._runner.network
        return Answer(as_ids(prompt, network.vocabulary).tolist(), options, self._defaults, self._tokenizer, network)

    def _too_long(self, tokens: object) -> ValueError:
        return ValueError(f"the prompt has {tokens} tokens, and the model's context holds {self.max_length}")

    def _ids_of(self, text: str, *, framed: bool) -> list[int]:
        """A text that is far too long is refused from its start."""
        if len(self._tokenizer.shortened(text, self.max_length)) < len(text):
            raise self._too_long(f"more than {self.max_length}")
        return self._tokenizer.ids(text, framed=framed)

    def _prompt_ids(self, prompt: Any) -> list[int]:
        if not isinstance(prompt, str):
            raise TypeError(
                f"a prompt must be a string, not {type(prompt).__name__}; "
                "chat() takes messages, and context().feed() takes ids"
            )
        return self._ids_of(check_text(prompt, "the prompt"), framed=True)

    def _chat_ids(self, messages: Any) -> list[int]:
        """A template writes the special tokens itself, the one that begins a text among them."""
        text = check_text(self._template.render(messages), "the conversation")
        ids = self._ids_of(text, framed=False)
        if BREAK in text:
            self._tokenizer.check_breaks(text, ids)
        return ids

    def _own(self, context: Context | None) -> Context:
        if context is None:
            return self.context()
        if not isinstance(context, Context):
            raise TypeError(f"context must come from decoder.context(), and is a {type(context).__name__}")
        if context._runner is not self._runner:
            raise ValueError("the context belongs to another decoder")
        return context
