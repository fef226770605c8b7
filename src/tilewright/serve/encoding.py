"""`/v1/embeddings`, as OpenAI has it, and `/v1/rerank`, as Cohere and Jina do."""

import asyncio
import base64
from concurrent.futures import Executor
from typing import Any

import numpy as np
from starlette.responses import Response

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.models import Encoder
from tilewright.models.config import Config
from tilewright.models.ledger import Ledger
from tilewright.models.tokenizer import check_text
from tilewright.serve import limits
from tilewright.serve.batching import Batcher
from tilewright.serve.errors import Refusal, json_response

_PARAMETERS = Ledger(harmless={"user": "it is for the records of a service"})
_IDS = (
    "input holds token ids, and this server takes only text, since clients make ids with another model's tokenizer. "
    "With LangChain's OpenAIEmbeddings, pass check_embedding_ctx_length=False"
)


class ServedEncoder:
    def __init__(self, name: str, encoder: Encoder, threads: Executor) -> None:
        self.name = name
        self._encoder = encoder
        self._threads = threads
        self._vectors = Batcher(lambda texts: _by_text(*encoder._embedded(texts)), threads)
        self._scores = Batcher(lambda pairs: _by_text(*encoder._scored(pairs)), threads)

    async def embed(self, parameters: Config) -> Response:
        given = parameters.get("input", (str, list))
        texts = [given] if isinstance(given, str) else given
        if texts and isinstance(texts[0], int | list):
            raise ValueError(_IDS)
        _check_texts("input", texts)
        is_packed = parameters.choice("encoding_format", ("float", "base64"), "float") == "base64"
        size = parameters.size("dimensions", self._encoder.dimension)
        if size > self._encoder.dimension:
            raise ValueError(f"dimensions is {size}, and the model gives {self._encoder.dimension}")
        parameters.account(_PARAMETERS)
        vectors, counts = zip(*await self._vectors.results(texts), strict=True)

        def response() -> Response:
            written = (_written(vector, size, is_packed) for vector in vectors)
            data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(written)]
            return json_response({"object": "list", "data": data, "model": self.name, "usage": _usage(counts)})

        if len(texts) == 1:  # which is quicker than a change of thread
            return response()
        return await asyncio.get_running_loop().run_in_executor(self._threads, response)

    async def rank(self, parameters: Config) -> Response:
        if len(self._encoder.labels) != 1:
            raise ValueError(f"{self.name} is no reranker: it has no head that gives one score")
        query = check_text(parameters.get("query", str), "query")
        texts = [each.get("text") if isinstance(each, dict) else each for each in parameters.get("documents", list)]
        _check_texts("documents", texts)
        count = parameters.size("top_n", len(texts))
        returns_texts = parameters.flag("return_documents", False)
        parameters.account(_PARAMETERS)
        rows, counts = zip(*await self._scores.results([(query, text) for text in texts]), strict=True)
        scores = [float(score) for (score,) in rows]
        results = [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": texts[index]}} if returns_texts else {})
            for index in sorted(range(len(texts)), key=lambda index: -scores[index])[:count]
        ]
        return json_response({"model": self.name, "results": results, "usage": _usage(counts)})


def _by_text(rows: Array, lengths: Array) -> list[tuple[Array, int]]:
    return list(zip(rows, lengths.tolist(), strict=True))


def _check_texts(name: str, texts: list[Any]) -> None:
    if len(texts) > limits.TEXTS:
        raise Refusal(413, f"{name} has {len(texts)} texts, and a request may have {limits.TEXTS}")
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{name} must hold one text or more, and nothing else")
    for index, text in enumerate(texts):
        check_text(text, f"text {index} of {name}")


def _written(vector: Array, size: int, is_packed: bool) -> Any:
    """A vector that is cut short gets a length of 1 again, as at OpenAI."""
    if size < len(vector):
        vector = tw.nn.normalize(vector[:size])
    return base64.b64encode(np.asarray(vector, "<f4").tobytes()).decode() if is_packed else vector.tolist()


def _usage(counts: tuple[int, ...]) -> dict[str, int]:
    return {"prompt_tokens": sum(counts), "total_tokens": sum(counts)}
