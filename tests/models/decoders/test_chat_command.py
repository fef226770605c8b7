"""`tilewright chat`."""

import io
import json
import re

import pytest

from tilewright.cli import main
from tilewright.models import Decoder

COUNTING = ("▁one", "▁two", "▁three", "</s>")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def chat(capsys, monkeypatch):
    def run(folder, *argv, stdin=None):
        monkeypatch.setattr("sys.stdin", stdin)
        capsys.readouterr()
        return main(["chat", str(folder.path), *argv]), *capsys.readouterr()

    return run


@pytest.fixture
def asked(monkeypatch):
    """The contents of each conversation that the model is given."""
    found = []
    stream = Decoder.stream

    def noting(self, messages, **options):
        found.append([message["content"] for message in messages])
        return stream(self, messages, **options)

    monkeypatch.setattr(Decoder, "stream", noting)
    return found


def test_one_answer(chat, reciting):
    status, out, err = chat(reciting(*COUNTING), "Count")
    assert (status, out) == (0, " one two three\n")
    assert re.fullmatch(r"\[3 tokens, [0-9.]+ tokens/s\]\n", err)


def test_json(chat, reciting):
    answer = json.loads(chat(reciting(*COUNTING), "Count", "--json", "--stop", "thr")[1])
    assert answer.pop("tokens_per_second") > 0
    assert answer == {"text": " one two ", "finish_reason": "stop", "tokens": 3}


def test_it_says_why_it_stopped(chat, reciting):
    assert "stopped at --max-tokens" in chat(reciting(*COUNTING), "Count", "--max-tokens", "2")[2]
    assert "context is full" in chat(reciting("EN", max_position_embeddings=40), "Count")[2]


def test_control_codes_are_printed_as_text(chat, reciting):
    codes = [f"<0x{byte:02X}>" for byte in "\x1b[2J\r\x07\x9b\u202e\t\né".encode()]
    assert chat(reciting(*codes, "</s>"), "Go")[1] == "\\x1b[2J\\r\\x07\\x9b\\u202e\t\né\n"


def test_a_conversation(chat, reciting, asked):
    status, out, _ = chat(reciting(*COUNTING), "--system", "Count", stdin=io.StringIO("\ufeffa\r\n\nb"))
    assert (status, out) == (0, " one two three\n" * 2)
    assert asked == [["Count", "a"], ["Count", "a", " one two three", "b"]]


def test_a_file_of_turns_is_read_as_utf_8_with_any_line_ends(chat, reciting, asked):
    def as_on_windows(data):
        return io.TextIOWrapper(io.BytesIO(data), encoding="cp1252", newline="\n")

    folder = reciting(*COUNTING)
    assert chat(folder, stdin=as_on_windows("é\rb".encode()))[0] == 0
    assert [contents[-1] for contents in asked] == ["é", "b"]
    status, out, err = chat(folder, stdin=as_on_windows("a\nb\n".encode("utf-16-le")))
    assert (status, out) == (1, "")
    assert "line 1 has a NUL byte" in err


def test_ctrl_c_stops_the_answer_and_keeps_the_conversation(chat, reciting, asked, interrupt):
    interrupt(3)
    status, out, err = chat(reciting(*COUNTING), stdin=Terminal("a\nb\n"))
    assert (status, out) == (0, " one two\n one two three\n")
    assert asked[-1] == ["a", " one two", "b"]
    assert "interrupted" in err


def test_ctrl_c_while_typing_drops_only_that_line(chat, reciting, asked):
    class Interrupted(Terminal):
        def readline(self):
            if (line := super().readline()) == "half\n":
                raise KeyboardInterrupt
            return line

    assert chat(reciting(*COUNTING), stdin=Interrupted("a\nhalf\nb\n"))[0] == 0
    assert asked[-1] == ["a", " one two three", "b"]


def test_a_line_that_is_not_utf8_is_named(chat, reciting):
    status, out, err = chat(reciting(*COUNTING), stdin=io.TextIOWrapper(io.BytesIO(b"a\n\ncaf\xe9\n"), "utf-8"))
    assert (status, out) == (1, " one two three\n")
    assert "standard input: line 3 is not UTF-8 text" in err


def test_ctrl_c_ends_a_single_answer(chat, reciting, interrupt):
    interrupt(2)
    assert chat(reciting(*COUNTING), "Count")[:2] == (130, " one\n")


def test_a_message_that_is_too_long(chat, reciting, asked):
    folder = reciting(*COUNTING)
    lines = "a" * 600 + "\nb\n"
    status, out, err = chat(folder, stdin=Terminal(lines))
    assert (status, out, asked[-1]) == (0, " one two three\n", ["b"])
    assert "left out: the prompt has 618 tokens, and the model's context holds 600" in err
    assert chat(folder, stdin=io.StringIO(lines))[:2] == (1, "")


def test_a_model_with_no_template_continues_the_prompt(chat, reciting):
    folder = reciting(*COUNTING).edit("tokenizer_config.json", chat_template=None)
    assert chat(folder, "Count")[:2] == (0, " one two three\n")
    status, _, err = chat(folder)
    assert status == 1
    assert "has no chat template" in err


def test_options_are_checked_before_a_model_is_fetched(capsys):
    assert main(["chat", "missing.gguf", "Go", "--top-p", "2"]) == 1
    assert "top_p must be" in capsys.readouterr().err
