"""`Encoder`: embeddings, a reranker's scores, and hidden states."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.forks import import_late
from tilewright.models.encoders import FAMILIES
from tilewright.models.encoders.batches import Batch, Tokens, batches
from tilewright.models.encoders.bert import Bert
from tilewright.models.encoders.classifier import Classifier, has_classifier
from tilewright.models.encoders.modules import Modules
from tilewright.models.encoders.sentence_settings import SentenceSettings
from tilewright.models.encoders.texts import Cutter
from tilewright.models.files import Files
from tilewright.models.ids import as_ids
from tilewright.models.model import Model
from tilewright.models.tokenizer import Text, check_text
from tilewright.models.weights import Weights


class Encoder(Model):
    """A model that reads a whole text at once, such as BERT. `load` makes one, and many threads may share it.

    `dimension` is the size of an embedding. `labels` names the outputs of `predict`, and is empty if the model has no
    head for that.
    """

    __module__ = "tilewright.models"  # the name that pickles hold

    def __init__(self, files: Files, weights: Weights) -> None:
        super().__init__(files, weights)
        config = files.config()
        self._settings = settings = SentenceSettings(files)
        network = FAMILIES[config.choice("model_type", FAMILIES)](config, weights)
        self._network = network
        self._states = tw.program(network.forward)

        tokenizer_settings = files.config("tokenizer_config.json")
        self._cutter = Cutter(settings.limit, tokenizer_settings, network.longest, network.type_count)
        if settings.folds_case:
            self._tokenizer.fold_case()

        self._modules = Modules(files, weights, network.width)
        self._pooled = tw.program(partial(_pool, network, self._modules))
        self.dimension = min(self._modules.dimension, settings.dimension or self._modules.dimension)

        self.labels: list[str] = []
        if has_classifier(config):
            classifier = Classifier(network, config, settings.of_model, weights)
            self._scores = tw.program(classifier.scores)
            self.labels = classifier.labels

    @property
    def max_length(self) -> int:
        """The number of tokens at which a text is cut."""
        return self._cutter.limit

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool = False,
        progress: bool = False,
    ) -> Array:
        """A float32 embedding for each text, as sentence-transformers gives it. One string gives one vector.

        `prompt` goes before each text, and `prompt_name` chooses one of the model's own. `normalize` scales each
        embedding to a length of 1. `progress` shows a bar on standard error.
        """
        prompt = self._choose_prompt(prompt, prompt_name)
        items = [texts] if isinstance(texts, str) else _as_list(texts, "texts")
        for index, text in enumerate(items):
            check_text(text, f"text {index}")

        skipped = 0 if self._modules.pools_prompt or not prompt else self._prompt_length(prompt)
        embed = partial(self._embed, skipped=skipped)
        vectors = self._rows(embed, (prompt + text for text in items), (len(items), self.dimension), progress)
        if normalize:
            tw.nn.normalize(vectors, out=vectors)
        return vectors[0] if isinstance(texts, str) else vectors

    def predict(self, texts_or_pairs: Text | Iterable[str | Sequence[str]]) -> Any:
        """A reranker's score, or a classifier's row of logits, for each text or each (query, passage) pair.

        One string, or one pair given as a tuple, gives one result. A model that `CrossEncoder` saved takes any two
        strings for a pair, as it does there.
        """
        if not self.labels:
            raise ValueError(f"{self._files.name} has no head for sequence classification; use encode")
        items = [texts_or_pairs] if isinstance(texts_or_pairs, str) else _as_list(texts_or_pairs, "texts_or_pairs")
        may_be_pair = isinstance(texts_or_pairs, tuple) or self._settings.is_cross_encoder
        if may_be_pair and len(items) == 2 and isinstance(items[0], str):
            items = [tuple(items)]
            is_single = True
        else:
            is_single = isinstance(texts_or_pairs, str)
        prompt = self._choose_prompt(None, None)
        texts = [_prompted(prompt, item, f"item {index}") for index, item in enumerate(items)]

        scores = self._rows(partial(self._run, self._scores), texts, (len(texts), len(self.labels)), progress=False)
        scores = scores[:, 0] if len(self.labels) == 1 else scores
        return scores[0] if is_single else scores

    def hidden_states(self, ids: Iterable[Any]) -> list[Array]:
        """For each sequence of ids, the last layer's (length, width) output. Nothing is added or cut."""
        sequences = [self._checked(row, f"sequence {index}") for index, row in enumerate(_as_list(ids, "ids"))]
        results = []
        for batch in batches(sequences):
            states = self._run(self._states, batch)
            start = 0
            for length in batch.lengths.tolist():
                results.append(states[start : start + length])
                start += length
        return results

    def _checked(self, sequence: Any, name: str) -> Tokens:
        ids = as_ids(sequence, self._network.vocabulary, name)
        if len(ids) > self._network.longest:
            raise ValueError(f"{name} has {len(ids)} ids, and the model has positions for {self._network.longest}")
        return Tokens(ids)

    def _choose_prompt(self, prompt: str | None, name: str | None) -> str:
        prompt = self._settings.choose_prompt(prompt, name)
        if prompt and len(next(self._cutter.sequences(self._tokenizer, [prompt])).ids) >= self.max_length:
            raise ValueError(f"the prompt fills all {self.max_length} tokens that the model reads, and no text is read")
        return prompt

    def _prompt_length(self, prompt: str) -> int:
        """The prompt's tokens, with the special ones before it."""
        return len(self._tokenizer.ids(prompt)) - self._tokenizer.closing

    def _rows(
        self, compute: Callable[[Batch], Array], texts: Iterable[Text], shape: tuple[int, int], progress: bool
    ) -> Array:
        """One row for each text, computed a batch at a time."""
        sequences = self._cutter.sequences(self._tokenizer, texts)
        rows = np.empty(shape, np.float32)
        done = 0
        for batch in batches(_with_bar(sequences, len(rows)) if progress else sequences):
            if batch.ids.max(initial=0) >= self._network.vocabulary:
                token = self._tokenizer.token_of(batch.ids.max())
                raise ValueError(f"a text has the token {token!r}, which is in the tokenizer but not in the model")
            rows[done : done + len(batch.lengths)] = compute(batch)
            done += len(batch.lengths)
        return rows

    def _embed(self, batch: Batch, skipped: int) -> Array:
        """With `skipped` tokens, each sequence is pooled as two spans, of which the first is dropped."""
        if skipped:
            prompts = np.minimum(skipped, batch.lengths - 1).clip(0)
            spans = np.column_stack([prompts, batch.lengths - prompts]).ravel()
            pooled = np.concatenate(self._run(self._pooled, batch, spans), axis=1)[1::2]
        else:
            pooled = np.concatenate(self._run(self._pooled, batch, batch.lengths), axis=1)
        return self._modules.finish(pooled)[:, : self.dimension]

    def _run(self, program: Callable[..., Any], batch: Batch, *more: Array) -> Any:
        positions = self._network.position_ids(batch.ids, batch.lengths)
        results = program(batch.ids, positions, batch.types, batch.lengths, *more)
        # A norm spreads a NaN over its whole row, so one column tells.
        column = (results[0] if isinstance(results, tuple) else results)[:, 0]
        if any(map(math.isnan, column.tolist())):
            raise OverflowError(f"{self._files.name} overflows with {self._bits} bits; with 32 it has the widest range")
        return results


def _pool(network: Bert, modules: Modules, ids: Any, positions: Any, types: Any, lengths: Any, spans: Any) -> Any:
    if modules.poolings == ["first"] and modules.pools_prompt:
        return (network.forward(ids, positions, types, lengths, first_only=True),)
    states = network.forward(ids, positions, types, lengths)
    return tuple(tw.nn.pool(states, spans, how) for how in modules.poolings)


def _as_list(items: Any, name: str) -> list[Any]:
    """Whatever has an order that the results can follow. A table would give the names of its columns."""
    is_table = hasattr(type(items), "columns")
    if is_table or not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping | set | frozenset):
        raise TypeError(f"{name} has type {type(items).__name__}; it must be a list")
    return list(items)


def _prompted(prompt: str, item: Any, name: str) -> Text:
    if not isinstance(item, tuple | list | np.ndarray):
        return prompt + check_text(item, name)
    if len(item) != 2:
        raise ValueError(f"{name} has {len(item)} parts; it must be a text or a pair of texts")
    first, second = (check_text(text, f"a text of {name}") for text in item)
    return prompt + first, second


def _with_bar(sequences: Iterator[Tokens], total: int) -> Iterable[Tokens]:
    console = import_late("rich.console").Console(stderr=True)
    tracked: Iterable[Tokens] = import_late("rich.progress").track(sequences, "Encoding", total, console=console)
    return tracked
