"""`Tokenizer`: between text and ids. Only this file calls the `tokenizers` package, whose 0.x and 1.x differ."""

import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TypeAlias

import tilewright as tw
from tilewright.forks import was_forked
from tilewright.models.extra import needed
from tilewright.models.tokenizer.alignment import aligned
from tilewright.models.tokenizer.frames import Frame
from tilewright.models.tokenizer.specs import BYTE_OF, SPACE, Spec, is_byte_level, replacing
from tilewright.models.tokenizer.verbatim import written

Text: TypeAlias = str | tuple[str, str]

# This is deleted from a text once its added tokens have been found. So the spelling of one stays text if this stands
# inside it. No filter of a template changes digits, and no text holds these by chance.
BREAK = str(10**24 + secrets.randbelow(9 * 10**24))

_CHARACTERS_TRIED = 8  # for each token; English has 4 or 5
_LONGEST_WORD = 100  # in tokens: the most that a cut changes. WordPiece makes a longer word one unknown token.
_SLICE = 2**15  # the most characters that are counted at once, which takes some milliseconds
_SPARSEST = 32  # characters a token, in a text that is `_LONG`
_LONG = 2**20  # characters
_WORTH_THREADS = 2**9  # characters


class Tokenizer:
    """Many threads may use it at once. `roles` has the text of `eos_token` and its like."""

    def __init__(self, spec: Spec, roles: dict[str, str]) -> None:
        self.roles = roles
        self._package = needed("tokenizers")
        with _tokenizing():
            self._editable = self._package.Tokenizer.from_str(written(_breakable(spec)))
        self._compile()
        self._frames = {texts: Frame(spec.get("post_processor"), texts) for texts in (1, 2)}
        self.closing = self._frames[1].closing
        self._is_byte_level = is_byte_level(spec)
        model = spec["model"]
        self._continuing = (model.get("continuing_subword_prefix") or "").encode()  # the mark of a word's later tokens
        self._unknown = self.id_of(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")

        tokens = spec.get("added_tokens", [])
        self.added = {token["content"]: self._codec.token_to_id(token["content"]) for token in tokens}
        self.special = {token["content"]: self.added[token["content"]] for token in tokens if token["special"]}
        # 0.x would take their letters for the stand-ins of bytes.
        misread = [token for token in self.added.keys() - self.special if self._is_byte_level and not token.isascii()]
        self._verbatim = {self.added[token]: token for token in misread}

    def fold_case(self) -> None:
        """From now on every text is read in lower case."""
        steps = self._package.normalizers
        self._editable.normalizer = steps.Sequence([steps.Lowercase(), self._editable.normalizer])
        self._compile()

    def id_of(self, token: str) -> int | None:
        index: int | None = self._codec.token_to_id(token)
        return index

    def token_of(self, index: int) -> str | None:
        token: str | None = self._codec.id_to_token(int(index))
        return token

    def bytes_of(self, index: int) -> bytes:
        """What a decoder's token adds to the UTF-8 of a text."""
        token = self.token_of(index)
        if token is None or token in self.special:
            return b""
        if not self._is_byte_level:
            is_byte = re.fullmatch("<0x[0-9A-Fa-f]{2}>", token)
            return bytes.fromhex(token[3:5]) if is_byte else token.replace(SPACE, " ").encode()
        is_spelled = token not in self.added and BYTE_OF.keys() >= set(token)
        return bytes(BYTE_OF[letter] for letter in token) if is_spelled else token.encode()

    def ids(self, text: str, *, framed: bool = True) -> list[int]:
        """`framed` adds the special tokens that the model expects around a text."""
        encoded = self._encode([text])
        return self._frames[1].around(encoded)[0] if framed else encoded[0]

    def check_breaks(self, text: str, ids: list[int]) -> None:
        """A vocabulary may build a special token from its letters, or look for it only once `BREAK` is gone."""
        counts = Counter(ids)
        for token, index in self.special.items():
            if counts[index] and index != self._unknown and counts[index] > text.count(token):
                raise ValueError(f"a message spells {token}, which this model's tokenizer cannot read as text")

    def sequences(
        self, texts: Sequence[Text], limit: int, keeps_start: bool = True
    ) -> list[tuple[list[int], list[int]]]:
        """The ids and the token types of each text or pair, cut to `limit` tokens."""
        groups = [self._shortened_parts(text, limit, keeps_start) for text in texts]
        encoded = iter(self._encode([part for parts in groups for part in parts]))
        return [self._frames[len(parts)].within(limit, [next(encoded) for _ in parts], keeps_start) for parts in groups]

    def spans(self, text: Text, limit: int, keeps_start: bool = True) -> list[tuple[int, int, int]]:
        """For each token of `sequences`, which text it is from, and where in it. Those of the frame get (-1, 0, 0)."""
        found: list[list[tuple[int, int, int]]] = []
        for whole, part in zip(_parts(text), self._shortened_parts(text, limit, keeps_start), strict=True):
            with _tokenizing():
                encoding = self._codec.encode(part, add_special_tokens=False)
            offsets = encoding.offsets if hasattr(encoding, "offsets") else self._aligned(part, encoding.ids)
            skipped = 0 if keeps_start else len(whole) - len(part)
            found.append([(len(found), start + skipped, stop + skipped) for start, stop in offsets])
        spans, _ = self._frames[len(found)].within(limit, found, keeps_start)
        return [span if isinstance(span, tuple) else (-1, 0, 0) for span in spans]

    def text(self, ids: list[int]) -> str:
        """Special tokens, and ids that have no token, are left out."""
        with _tokenizing():
            return "".join(
                "".join(self._verbatim[index] for index in run) if is_verbatim else self._codec.decode(list(run))
                for is_verbatim, run in groupby(ids, self._verbatim.__contains__)
            )

    def shortened(self, text: str, count: int, keeps_start: bool = True) -> str:
        """The text, or a start of it that has more than `count` tokens, and the same first `count`. Or such an end.

        The work is in proportion to `count`, however long the text is.
        """
        size = min(_SLICE, _CHARACTERS_TRIED * (count + 2 * _LONGEST_WORD))
        lacking = count + _LONGEST_WORD
        for stop in range(size, len(text) - size, size):
            part = text[stop - size : stop] if keeps_start else text[-stop : len(text) - stop + size]
            lacking -= max(0, len(self._encode([part])[0]) - _LONGEST_WORD)
            if lacking < 0:
                return text[:stop] if keeps_start else text[-stop:]
            if stop > max(_LONG, _SPARSEST * count):
                raise ValueError(f"a text has {len(text)} characters, and hardly any tokens in {stop} of them")
        return text

    def _aligned(self, text: str, ids: list[int]) -> list[tuple[int, int]]:
        def spelling(index: int) -> bytes | None:
            token = self.token_of(index) or ""
            if index == self._unknown:
                return None
            if token in self.added:
                return token.encode()
            return self.bytes_of(index).removeprefix(self._continuing)

        def is_unknown(word: str) -> bool:
            return [index for index in self.ids(word, framed=False) if self.token_of(index) != SPACE] == [self._unknown]

        return list(aligned(text, [spelling(index) for index in ids], is_unknown))

    def _shortened_parts(self, text: Text, limit: int, keeps_start: bool) -> list[str]:
        return [self.shortened(part, limit, keeps_start) for part in _parts(text)]

    def _compile(self) -> None:
        """1.x encodes with another object than the one that is edited."""
        with _tokenizing():
            self._codec = self._editable.compile() if hasattr(self._editable, "compile") else self._editable

    def _encode(self, texts: list[str]) -> list[list[int]]:
        """A batch runs on the package's own threads, which a forked child would wait for in vain."""
        with _tokenizing():
            if sum(map(len, texts)) < _WORTH_THREADS or tw.get_num_threads() == 1 or was_forked():
                return [self._codec.encode(text, add_special_tokens=False).ids for text in texts]
            encode_batch = getattr(self._codec, "encode_batch_fast", self._codec.encode_batch)  # 1.x has only one
            return [encoding.ids for encoding in encode_batch(texts, add_special_tokens=False)]


def check_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} has type {type(text).__name__}; it must be a str")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name} is not valid Unicode: character {error.start} is a lone surrogate") from None
    return text


def _parts(text: Text) -> Sequence[str]:
    return [text] if isinstance(text, str) else text


def _breakable(spec: Spec) -> Spec:
    """The spec with no padding, no cut, and a first step that deletes `BREAK`."""
    steps = [replacing(BREAK, "")]
    tokens = spec.get("added_tokens", [])
    if spec.get("normalizer"):
        steps.append(spec["normalizer"])
    else:  # it is the same to look for them before the text is normalized
        tokens = [token | {"normalized": False} if token["content"].strip() else token for token in tokens]
    normalizer = {"type": "Sequence", "normalizers": steps}
    return spec | {"normalizer": normalizer, "added_tokens": tokens, "padding": None, "truncation": None}


@contextmanager
def _tokenizing() -> Iterator[None]:
    """Some faults in a tokenizer's file show only with the text that reaches them."""
    try:
        yield
    except BaseException as error:
        # The last is a failed check in the package's Rust. Its class is no `Exception`, and cannot be imported.
        if type(error).__name__ not in ("Exception", "ValueError", "PanicException"):
            raise
        raise ValueError(f"the model's tokenizer is damaged ({str(error)[:200]})") from None
