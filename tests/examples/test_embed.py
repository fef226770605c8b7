import runpy
from pathlib import Path

import pytest

import tilewright as tw

pytest.importorskip("tokenizers")
main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "embed.py"))["main"]


def test_search_in_a_corpus_as_windows_saves_it(tiny_bert, tmp_path, capsys):
    passages = ["stale café bread", "moon tide \x1b[2J", "bread."]
    (corpus := tmp_path / "corpus.txt").write_bytes("\r\n\r\n".join(passages).encode("utf-8-sig"))
    main([passages[0], "--corpus", str(corpus), "--model", str(tiny_bert), "--reranker", str(tiny_bert)])
    title, _, *matches, _ = capsys.readouterr().out.splitlines()
    assert title == "Best of 3 passages for: stale café bread"

    found = {passage: cosine for _, cosine, passage in (line.split(maxsplit=2) for line in matches)}
    scores = tw.models.load(tiny_bert).predict([(passages[0], passage) for passage in passages])
    assert list(found) == [passages[index].replace("\x1b", r"\x1b") for index in (-scores).argsort()]
    assert found[passages[0]] == "1.000"


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n \n", "holds no passages"), (b"caf\xe9", "not UTF-8"), (b"a", "is not a model")],
)
def test_bad_input_is_named(tmp_path, content, message):
    (tmp_path / "corpus.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        main(["--corpus", str(tmp_path / "corpus.txt"), "--model", str(tmp_path)])
