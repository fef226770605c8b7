"""`Encoder`: embeddings, a reranker's scores, labels for tokens, and hidden states."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.forks import import_late
from tilewright.models.encoders import heads, read_network, vectors
from tilewright.models.encoders.batches import Batch, Tokens, batches
from tilewright.models.encoders.modules import Modules, named_activation
from tilewright.models.encoders.runner import Runner
from tilewright.models.encoders.sentence_settings import SentenceSettings
from tilewright.models.encoders.texts import as_list, as_texts
from tilewright.models.files import Files
from tilewright.models.ids import as_ids
from tilewright.models.model import Model
from tilewright.models.options import whole_number
from tilewright.models.tokenizer import Text, check_text
from tilewright.models.weights import Weights

_TOKEN_TASKS = ("TokenClassification", "QuestionAnswering")


class TokenScores(NamedTuple):
    """A row for each token of a text or a pair."""

    logits: Array  # in the order of the encoder's `labels`
    offsets: Array  # where the token starts and stops in its text, or 0 and 0 for a special token
    parts: Array  # which text of a pair that is, 0 or 1, or -1 for a special token


class Encoder(Model):
    """A model that reads a whole text at once, such as BERT. `load` makes one, and many threads may share it.

    `dimension` is the size of an embedding. `labels` names the outputs of `predict` or `predict_tokens`, and is empty
    if the model has no head.
    """

    __module__ = "tilewright.models"  # the name that pickles hold

    def __init__(self, files: Files, weights: Weights) -> None:
        super().__init__(files, weights)
        config = files.config()
        self._settings = settings = SentenceSettings(files)
        self._network = network = read_network(files, weights)
        self._runner = Runner(
            network, f"{files.name} overflows with {self._bits} bits; with 32 it has the widest range"
        )
        self._cutter = settings.cutter(self._found_tokenizer, network)
        self._limit = min(network.longest, settings.limit)
        if settings.folds_case:
            self._tokenizer.fold_case()

        self._modules = modules = Modules(files, weights, network)
        self.dimension = min(modules.dimension, settings.dimension or modules.dimension)

        self._head, outputs = modules.head, modules.score_count
        self._task = None if self._head else heads.task_of(files)
        if self._task:
            outputs = heads.label_count(config, self._task)
            self._head = network.read_head(weights, self._task, outputs)
        self.labels = heads.label_names(config, self._task, outputs)
        self._activation = heads.score_activation(config, settings.of_model, outputs) if outputs else None

    @property
    def max_length(self) -> int:
        """The number of tokens at which a text is cut. `max_seq_length` is the same, and can be set."""
        return self._limit

    @property
    def max_seq_length(self) -> int:
        return self._limit

    @max_seq_length.setter
    def max_seq_length(self, limit: int) -> None:
        limit = whole_number("max_seq_length", limit, least=1)
        if limit > self._network.longest:
            raise ValueError(f"max_seq_length is {limit}, and the model has positions for {self._network.longest}")
        self._settings.keep_limit(limit)
        self._limit = limit

    @property
    def prompts(self) -> dict[str, str]:
        """The model's own, by name."""
        return dict(self._settings.prompts)

    def get_sentence_embedding_dimension(self) -> int:
        return self.dimension

    get_embedding_dimension = get_sentence_embedding_dimension

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool = False,
        progress: bool = False,
        normalize_embeddings: bool = False,
        show_progress_bar: bool | None = None,
        truncate_dim: int | None = None,
        task: str | None = None,
        precision: str | None = "float32",
        batch_size: int = 32,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
    ) -> Any:
        """A float32 embedding for each text, as sentence-transformers gives it. One string gives one vector.

        `prompt` goes before each text, and `prompt_name` chooses one of the model's own. `normalize` scales each
        embedding to a length of 1. `progress` shows a bar on standard error. The other options are
        sentence-transformers', of which `batch_size` changes nothing.
        """
        whole_number("batch_size", batch_size, least=1)
        if (precision := precision or "float32") not in vectors.PRECISIONS:
            raise ValueError(f"precision is {precision!r}; it must be one of {', '.join(vectors.PRECISIONS)}")
        items = [texts] if isinstance(texts, str) else as_list(texts, "texts")
        for index, text in enumerate(items):
            check_text(text, f"text {index}")

        rows, _ = self._embedded(items, prompt, prompt_name, progress or show_progress_bar, task, truncate_dim)
        if normalize or normalize_embeddings:
            tw.nn.normalize(rows, out=rows)
        rows = vectors.with_precision(rows, precision)
        return vectors.converted(rows, isinstance(texts, str), convert_to_numpy, convert_to_tensor)

    def encode_query(self, texts: str | Iterable[str], **options: Any) -> Any:
        """`encode`, with the model's prompt and length for queries."""
        return self.encode(texts, **_for_task("query", options))

    def encode_document(self, texts: str | Iterable[str], **options: Any) -> Any:
        """`encode`, with the model's prompt and length for documents."""
        return self.encode(texts, **_for_task("document", options))

    def similarity(self, embeddings1: Any, embeddings2: Any) -> Any:
        """Of each of the first with each of the second, by the model's own measure. Usually that is the cosine."""
        return vectors.similarity(embeddings1, embeddings2, self._settings.similarity)

    def predict(
        self,
        texts_or_pairs: Text | Iterable[str | Sequence[str]],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        activation_fn: Any = None,
        apply_softmax: bool = False,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
    ) -> Any:
        """A reranker's score, or a classifier's row of logits, for each text or each (query, passage) pair.

        One string, or one pair given as a tuple, gives one result. A model that `CrossEncoder` saved takes any two
        strings for a pair, as it does there. The options are `CrossEncoder`'s.
        """
        whole_number("batch_size", batch_size, least=1)
        texts, is_single = as_texts(texts_or_pairs, pairs_any_two=self._settings.is_cross_encoder)
        scores, _ = self._scored(texts, prompt, prompt_name, show_progress_bar, activation_fn)
        if len(self.labels) == 1:
            scores = scores[:, 0]
        elif apply_softmax:
            tw.nn.softmax(scores, out=scores)
        return vectors.converted(scores, is_single, convert_to_numpy, convert_to_tensor)

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        return_documents: bool = False,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """Each document's `corpus_id`, which is its index, and its `score`, best first. The options are `predict`'s."""
        if len(self.labels) > 1:
            raise ValueError(f"rank needs one score for each document, and {self._files.name} gives {len(self.labels)}")
        top_k = None if top_k is None else whole_number("top_k", top_k, least=0)
        documents = as_list(documents, "documents")
        scores = self.predict([(query, document) for document in documents], **options)
        ranked = [
            {"corpus_id": index, "score": float(score)} | ({"text": documents[index]} if return_documents else {})
            for index, score in enumerate(scores)
        ]
        return sorted(ranked, key=lambda entry: -entry["score"])[:top_k]

    def predict_tokens(self, texts_or_pairs: Text | Iterable[str | Sequence[str]]) -> Any:
        """For a head that labels tokens or finds answers: the `TokenScores` of each text or (question, passage) pair.

        One string, or one pair given as a tuple, gives one result.
        """
        if self._head is None or self._task not in _TOKEN_TASKS:
            raise ValueError(f"{self._files.name} has no head that labels tokens or finds answers")
        texts, is_single = as_texts(texts_or_pairs, pairs_any_two=False)
        logits = [
            rows for batch in self._batches(texts) for rows in batch.split(self._head(self._runner.states(batch)))
        ]
        results = []
        for text, rows in zip(texts, logits, strict=True):
            spans = np.array(self._tokenizer.spans(text, self._limit, self._cutter.keeps_start), np.int64).reshape(
                -1, 3
            )
            results.append(TokenScores(rows, offsets=spans[:, 1:], parts=spans[:, 0]))
        return results[0] if is_single else results

    def hidden_states(self, ids: Iterable[Any]) -> list[Array]:
        """For each sequence of ids, the last layer's (length, width) output. Nothing is added or cut."""
        sequences = [self._checked(row, f"sequence {index}") for index, row in enumerate(as_list(ids, "ids"))]
        return [states for batch in batches(sequences) for states in batch.split(self._runner.states(batch))]

    def _embedded(
        self,
        texts: Sequence[str],
        prompt: str | None = None,
        prompt_name: str | None = None,
        progress: bool | None = False,
        task: str | None = None,
        truncate_dim: int | None = None,
    ) -> tuple[Array, Array]:
        """A row for each text, and its number of tokens, which a server reports."""
        width = self.dimension if truncate_dim is None else whole_number("truncate_dim", truncate_dim, least=1)
        prompt = self._settings.choose_prompt(prompt, prompt_name)
        chosen = self._batches(texts, prompt, self._settings.limits.get(task), progress)
        shape = len(texts), min(width, self._modules.dimension)
        return _stacked(lambda batch: self._embed(batch, prompt)[:, :width], chosen, shape)

    def _scored(
        self,
        texts: Sequence[Text],
        prompt: str | None = None,
        prompt_name: str | None = None,
        progress: bool | None = False,
        activation_fn: Any = None,
    ) -> tuple[Array, Array]:
        """The same, of the head's outputs."""
        if self._head is None or self._task in _TOKEN_TASKS:
            other = "predict_tokens" if self._head else "encode"
            raise ValueError(f"{self._files.name} has no head for sequence classification; use {other}")
        activation = self._activation if activation_fn is None else named_activation(activation_fn)
        chosen = self._batches(texts, self._settings.choose_prompt(prompt, prompt_name), progress=progress)
        scores, lengths = _stacked(self._score, chosen, (len(texts), len(self.labels)))
        return tw.nn.activate(scores, activation, out=scores) if activation else scores, lengths

    def _embed(self, batch: Batch, prompt: str = "") -> Array:
        skipped = 0 if self._modules.pools_prompt else self._cutter.prompt_length(self._tokenizer, prompt)
        return self._modules.finish(self._runner.pooled(batch, self._modules.poolings, skipped))

    def _score(self, batch: Batch) -> Array:
        assert self._head is not None
        if self._task is None:  # the head is the last of the modules
            return np.asarray(self._head(self._embed(batch)))
        network = self._network
        return np.asarray(self._head(self._runner.pooled(batch, [network.summary], trailing_id=network.trailing_id)))

    def _batches(
        self, texts: Sequence[Text], prompt: str = "", limit: int | None = None, progress: bool | None = False
    ) -> Iterator[Batch]:
        limit = min(limit or self._limit, self._network.longest)
        sequences = self._cutter.sequences(self._tokenizer, texts, prompt, limit)
        for batch in batches(_with_bar(sequences, len(texts)) if progress else sequences):
            if batch.ids.max(initial=0) >= self._network.vocabulary:
                token = self._tokenizer.token_of(batch.ids.max())
                raise ValueError(f"a text has the token {token!r}, which is in the tokenizer but not in the model")
            yield batch

    def _checked(self, sequence: Any, name: str) -> Tokens:
        ids = as_ids(sequence, self._network.vocabulary, name)
        if len(ids) > self._network.longest:
            raise ValueError(f"{name} has {len(ids)} ids, and the model has positions for {self._network.longest}")
        return Tokens(ids)


def _for_task(task: str, options: dict[str, Any]) -> dict[str, Any]:
    has_prompt = options.get("prompt") is not None or options.get("prompt_name") is not None
    return options | {"task": task} | ({} if has_prompt else {"prompt_name": task})


def _stacked(rows_of: Callable[[Batch], Array], chosen: Iterable[Batch], shape: tuple[int, int]) -> tuple[Array, Array]:
    """The batches' rows, with no second copy of them all, and their sequences' lengths."""
    rows, lengths = np.empty(shape, np.float32), np.empty(shape[0], np.int32)
    done = 0
    for batch in chosen:
        places = slice(done, done + len(batch.lengths))
        rows[places], lengths[places] = rows_of(batch), batch.lengths
        done = places.stop
    return rows, lengths


def _with_bar(sequences: Iterator[Tokens], total: int) -> Iterable[Tokens]:
    console = import_late("rich.console").Console(stderr=True)
    tracked: Iterable[Tokens] = import_late("rich.progress").track(sequences, "Encoding", total, console=console)
    return tracked
