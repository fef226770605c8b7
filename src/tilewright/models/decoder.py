"""`Decoder`: a language model that continues text."""

from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.models.config import Config
from tilewright.models.context import Context, Runner
from tilewright.models.decoders import FAMILIES
from tilewright.models.files import Files
from tilewright.models.generation import Answer, Completion, Stream, generate_together
from tilewright.models.ids import as_ids
from tilewright.models.model import Model
from tilewright.models.options import Options
from tilewright.models.templates import ChatTemplate, Messages
from tilewright.models.tokenizer import check_text, tokenizing
from tilewright.models.weights import Weights


class Decoder(Model):
    """A language model that continues text. `tw.models.load` makes one, and many threads may use it at once."""

    __module__ = "tilewright.models"  # the name that pickles hold

    def __init__(self, files: Files, weights: Weights) -> None:
        super().__init__(files, weights)
        config = files.config("config.json")
        generation = files.config("generation_config.json")
        self._end_ids = frozenset(_token_ids("eos_token_id", generation, config))
        self._start_ids = _token_ids("bos_token_id", generation, config)[:1]
        self._template = ChatTemplate(files)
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
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        context: Context | None = None,
    ) -> Any:
        """The text that follows `prompt`, as a `Completion`. A list of prompts is decoded together, and gives a list.

        A `temperature` of 0 always takes the likeliest token. Above 0, tokens are drawn at random, from the `top_k`
        likeliest and of those the fewest whose probabilities add up to `top_p`. The text ends before the first of
        the `stop` strings. A `context` saves reading the tokens that it shares with the start of the prompt, and
        afterwards holds the prompt and the answer.
        """
        options = Options.checked(max_tokens, temperature, top_k, top_p, seed, stop)
        if isinstance(prompt, str):
            return self._complete(self._prompt_ids(prompt), options, context)
        if not isinstance(prompt, list | tuple):
            raise TypeError(f"prompt must be a string or a list of strings, not {type(prompt).__name__}")
        return self._complete_all([self._prompt_ids(text) for text in prompt], options, context)

    def chat(
        self,
        messages: Messages | Sequence[Messages],
        *,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        context: Context | None = None,
    ) -> Any:
        """The assistant's answer to `messages`, such as `[{"role": "user", "content": "Hello"}]`.

        A list of conversations gives a list of answers. The options are those of `generate`.
        """
        options = Options.checked(max_tokens, temperature, top_k, top_p, seed, stop)
        if isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple):
            return self._complete_all([self._chat_ids(each) for each in messages], options, context)
        return self._complete(self._chat_ids(messages), options, context)

    def stream(
        self,
        prompt_or_messages: str | Messages,
        *,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        context: Context | None = None,
    ) -> Stream:
        """The text of `generate` or `chat`, in fragments. A `context` changes only once the last is read."""
        options = Options.checked(max_tokens, temperature, top_k, top_p, seed, stop)
        is_text = isinstance(prompt_or_messages, str)
        ids = self._prompt_ids(prompt_or_messages) if is_text else self._chat_ids(prompt_or_messages)
        answer = self._new_answer(ids, options)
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
            raise ValueError(f"the prompt has {len(prompt)} tokens, and the model's context holds {self.max_length}")
        if not (prompt := prompt or self._start_ids):
            raise ValueError("the prompt is empty, and the model has no token to begin a text with")
        return Answer(
            as_ids(prompt, self._runner.network.vocabulary).tolist(),
            options,
            max_length=self.max_length,
            end_ids=self._end_ids | self._silent_tokens(options.stop),
            detokenize=self._text_of,
        )

    def _silent_tokens(self, strings: Sequence[str]) -> set[int]:
        """Special tokens leave no text in an answer, so a stop string that spells one stands for the token."""
        tokens = (self._tokenizer.token_to_id(string) for string in strings)
        return {token for token in tokens if token is not None and not self._text_of([token])}

    def _prompt_ids(self, prompt: Any) -> list[int]:
        if not isinstance(prompt, str):
            raise TypeError(
                f"a prompt must be a string, not {type(prompt).__name__}; "
                "chat() takes messages, and context().feed() takes ids"
            )
        return self.tokenize(prompt)

    def _chat_ids(self, messages: Any) -> list[int]:
        """A template writes the special tokens itself, the one that begins a text among them."""
        text = check_text(self._template.render(messages), "the conversation")
        with tokenizing():
            ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def _own(self, context: Context | None) -> Context:
        if context is None:
            return self.context()
        if not isinstance(context, Context):
            raise TypeError(f"context must come from decoder.context(), and is a {type(context).__name__}")
        if context._runner is not self._runner:
            raise ValueError("the context belongs to another decoder")
        return context


def _token_ids(key: str, generation: Config, config: Config) -> list[int]:
    """One id or a list of them. The generation config overrules the model's."""
    source = generation if key in generation else config
    value = source.get(key, (int, list), [])
    ids = value if isinstance(value, list) else [value]
    if not all(type(token) is int for token in ids):
        raise source.error(f"{key} must be a token's id, or a list of them")
    return ids
