"""One answer of a request, as OpenAI's `choices` have it: whole, or in the parts of a stream."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from tilewright.models import Logprob
from tilewright.models.stream import Stream
from tilewright.serve.tools import CallReader

_LEAST_LOGPROB = -9999.0  # JSON has no infinity


@dataclass
class Part:
    """What an answer has gained. Parts add up to the whole."""

    index: int
    text: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    logprobs: list[Logprob] | None = None
    finish_reason: str | None = None
    offset: int = 0  # the characters of the tokens before its own

    def extend(self, later: "Part") -> None:
        self.text += later.text
        self.calls += later.calls
        if later.logprobs is not None:
            self.logprobs = self.logprobs or []
            self.logprobs += later.logprobs
        self.finish_reason = later.finish_reason


class Choice:
    def __init__(self, index: int, stream: Stream, reader: CallReader | None, bytes_of: Callable[[int], bytes]) -> None:
        self.stream = stream
        self.is_over = False
        self._index = index
        self._reader = reader
        self._bytes_of = bytes_of
        self._reported = 0  # logprobs
        self._offset = 0

    def next_part(self) -> Part:
        fragment = next(self.stream, None)
        self.is_over = fragment is None
        part = Part(self._index, fragment or "", offset=self._offset)
        if self._reader:
            part.text, part.calls = self._reader.add(part.text, is_last=self.is_over)
        if (logprobs := self.stream.logprobs) is not None:
            part.logprobs, self._reported = logprobs[self._reported :], len(logprobs)
            self._offset += sum(_characters_in(self._bytes_of(each.id)) for each in part.logprobs)
        if self.is_over:
            has_called = self._reader and self._reader.count
            part.finish_reason = (
                "length" if self.stream.finish_reason != "stop" else "tool_calls" if has_called else "stop"
            )
        return part


def as_chat(part: Part, bytes_of: Callable[[int], bytes], *, is_whole: bool) -> dict[str, Any]:
    def described(token: int, logprob: float) -> dict[str, Any]:
        data = bytes_of(token)
        return {"token": data.decode(errors="replace"), "logprob": max(logprob, _LEAST_LOGPROB), "bytes": list(data)}

    message: dict[str, Any] = {"content": part.text} if part.text else {}
    if part.calls:
        message["tool_calls"] = [
            {key: call[key] for key in call if key != "index" or not is_whole} for call in part.calls
        ]
    if is_whole:
        message = {"role": "assistant", "content": None if part.calls else "", "refusal": None} | message
    content = [
        described(token, logprob) | {"top_logprobs": [described(*rival) for rival in top.items()]}
        for token, logprob, top in part.logprobs or ()
    ]
    return {
        "index": part.index,
        "message" if is_whole else "delta": message,
        "logprobs": None if part.logprobs is None else {"content": content, "refusal": None},
        "finish_reason": part.finish_reason,
    }


def as_completion(part: Part, bytes_of: Callable[[int], bytes], *, is_whole: bool) -> dict[str, Any]:
    def text_of(token: int) -> str:
        return bytes_of(token).decode(errors="backslashreplace")

    logprobs = None
    if part.logprobs is not None:
        tokens = [text_of(each.id) for each in part.logprobs]
        lengths = (_characters_in(bytes_of(each.id)) for each in part.logprobs)
        logprobs = {
            "tokens": tokens,
            "token_logprobs": [max(each.logprob, _LEAST_LOGPROB) for each in part.logprobs],
            "top_logprobs": [
                {text_of(token): max(value, _LEAST_LOGPROB) for token, value in (top | {chosen: logprob}).items()}
                for chosen, logprob, top in part.logprobs
            ],
            "text_offset": list(accumulate(lengths, initial=part.offset))[:-1],
        }
    return {"index": part.index, "text": part.text, "logprobs": logprobs, "finish_reason": part.finish_reason}


def _characters_in(token: bytes) -> int:
    """Each byte begins one, unless it continues one."""
    return sum(byte & 0xC0 != 0x80 for byte in token)
