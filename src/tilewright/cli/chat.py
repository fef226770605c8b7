"""`tilewright chat`."""

import argparse
import io
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tilewright.cli.inputs import text_of
from tilewright.cli.models import add_model_options, load_model
from tilewright.cli.output import printable

if TYPE_CHECKING:
    from tilewright.models import Decoder
    from tilewright.models.stream import Stream

HELP = "Answer a prompt with a language model, or hold a conversation with it."

# What a terminal would obey, and the marks that reorder text. Tabs and line feeds are part of an answer.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_OPTIONS = ("max_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed", "stop")
_ENDINGS = {
    "stop": "",
    "length": "; stopped at --max-tokens",
    "context": "; stopped because the model's context is full",
    "interrupted": "; interrupted",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a name on Hugging Face, a folder, or a .gguf file")
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="without it, each line of input is a turn")
    add_model_options(parser)
    parser.add_argument("--system", metavar="TEXT", help="instructions that go before the conversation")
    parser.add_argument("--max-tokens", metavar="N", type=int, default=1024, help="in an answer (default: 1024)")
    parser.add_argument(
        "--temperature", metavar="T", type=float, default=0.0, help="above 0, tokens are drawn at random"
    )
    parser.add_argument("--top-k", metavar="K", type=int, help="draw from only the K likeliest tokens")
    parser.add_argument("--top-p", metavar="P", type=float, help="draw from the likeliest that add up to P")
    parser.add_argument("--min-p", metavar="P", type=float, help="draw from those at least P as likely as the best")
    parser.add_argument("--repetition-penalty", metavar="R", type=float, help="above 1, seen tokens are less likely")
    parser.add_argument("--seed", metavar="N", type=int, help="the same seed gives the same text")
    parser.add_argument("--stop", metavar="TEXT", action="append", help="end before it; may be repeated")


def run(args: argparse.Namespace) -> None:
    from tilewright.models import Decoder
    from tilewright.models.options import Options

    options = {name: getattr(args, name) for name in _OPTIONS}
    Options.checked(options, {})  # before a download
    decoder = load_model(args.model, args)
    if not isinstance(decoder, Decoder):
        raise ValueError(f"{args.model} is an encoder, which writes no text; `tilewright embed` runs it")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model may write what the terminal's encoding lacks

    messages = [] if args.system is None else [{"role": "system", "content": args.system}]
    if not decoder.chat_template and (args.prompt is None or messages):
        raise ValueError(f"{args.model} has no chat template, so it can only continue a PROMPT, with no --system")
    if args.prompt is None:
        _converse(decoder, messages, options, args.json)
        return
    messages.append({"role": "user", "content": args.prompt})
    _, ending = _show(decoder.stream(messages if decoder.chat_template else args.prompt, **options), args.json)
    if ending == "interrupted":
        raise KeyboardInterrupt


def _converse(decoder: "Decoder", messages: list[dict[str, str]], options: dict[str, Any], as_json: bool) -> None:
    context = decoder.context()
    for number, line in enumerate(_lines(), 1):
        try:
            question = {"role": "user", "content": text_of(line, "standard input", number)}
            if not question["content"].strip():
                continue
            stream = decoder.stream([*messages, question], context=context, **options)
        except ValueError as error:
            if not sys.stdin.isatty():
                raise
            _remark(f"That message was left out: {error}")
            continue
        text, _ = _show(stream, as_json)
        messages += [question, {"role": "assistant", "content": text}]


def _lines() -> Iterator[str]:
    """A terminal has its own encoding. A file is read as `embed` reads it."""
    is_interactive = sys.stdin.isatty()
    if isinstance(sys.stdin, io.TextIOWrapper):
        encoding = sys.stdin.encoding if is_interactive else "utf-8"
        sys.stdin.reconfigure(encoding=encoding, errors="surrogateescape", newline=None)
    if is_interactive:
        _remark("Ctrl-C stops an answer, and Ctrl-D ends the conversation.")
    return iter(_ask if is_interactive else sys.stdin.readline, "")


def _ask() -> str:
    """The sign goes to standard error, so that the output holds only answers. Ctrl-C drops a half-typed line."""
    try:
        print("> ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return "\n"


def _show(stream: "Stream", as_json: bool) -> tuple[str, str]:
    """Prints an answer as it comes, until it ends or Ctrl-C stops it. Gives its text, and why it ended."""
    fragments = []
    times = {}  # by the count of tokens so far
    with suppress(KeyboardInterrupt):
        for fragment in stream:
            fragments.append(fragment)
            times[len(stream.ids)] = time.perf_counter()
            if not as_json:
                print(_CONTROL.sub(lambda code: printable(code[0]), fragment), end="", flush=True)
    text = "".join(fragments)
    ending = stream.finish_reason or "interrupted"
    count = len(stream.ids)
    rate = _tokens_per_second(times)
    result = {"text": text, "finish_reason": ending, "tokens": count, "tokens_per_second": rate}
    print(json.dumps(result) if as_json else "", flush=True)
    speed = "" if rate is None else f", {rate:.1f} tokens/s"
    _remark(f"[{count} token{'s' * (count != 1)}{speed}{_ENDINGS[ending]}]")
    return text, ending


def _tokens_per_second(times: dict[int, float]) -> float | None:
    """From the first fragment to the last, which leaves out the reading of the prompt."""
    if len(times) < 2:
        return None
    first, last = min(times), max(times)
    return (last - first) / (times[last] - times[first])


def _remark(text: str) -> None:
    print(printable(text), file=sys.stderr)
