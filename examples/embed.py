"""Semantic search in two stages: embeddings find candidates among all passages, and a reranker orders those.

pip install ".[models]"
python examples/embed.py "how do I keep bread from going stale?"
python examples/embed.py "refund policy" --corpus passages.txt --model path/to/model
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import tilewright as tw

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CANDIDATES = 10
SHOWN = 3

PASSAGES = [
    "Wrap a loaf in linen and leave it at room temperature, since the fridge dries it out faster.",
    "A sourdough starter needs fresh flour and water every day, or once a week if it is kept cold.",
    "Salt the pasta water generously, and save a cup of it to loosen the sauce.",
    "Let a steak rest for five minutes before cutting, so that the juices stay in the meat.",
    "Tomatoes ripen sooner in a paper bag with a banana, which gives off ethylene.",
    "Prune apple trees in late winter, while they are dormant and their shape is easy to see.",
    "A bicycle chain lasts longer if you wipe it clean and oil it after every wet ride.",
    "If the car only clicks when you turn the key, the battery is probably flat.",
    "The night train leaves at ten and reaches the coast shortly after sunrise.",
    "Passports must be valid for six months beyond the date on which you arrive.",
    "The tides are raised by the pull of the Moon and, to a lesser degree, of the Sun.",
    "Octopuses have three hearts, and their blood is blue because it carries copper.",
    "Compound interest makes small, regular savings grow surprisingly large over decades.",
    "A cache miss can cost a processor as much time as several hundred additions.",
    "Storing weights in eight bits makes a neural network four times smaller.",
    "Going to bed at the same hour every night is the simplest cure for poor sleep.",
]


def search(query, passages, vectors, encoder, reranker):
    """The best passages, each with the reranker's score and its cosine with the query."""
    cosines = vectors @ encoder.encode(query, normalize=True)
    candidates = np.argsort(-cosines, kind="stable")[:CANDIDATES]
    scores = reranker.predict([(query, passages[index]) for index in candidates])
    ranked = sorted(zip(scores, candidates, strict=True), key=lambda pair: -pair[0])
    return [(score, cosines[index], passages[index]) for score, index in ranked[:SHOWN]]


def read_passages(path):
    try:
        passages = [line.strip() for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from None
    if not passages:
        raise ValueError(f"{path} holds no passages")
    return passages


def printable(text):
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query", nargs="?", default="How do I keep bread from going stale?")
    parser.add_argument("--corpus", type=Path, help="a UTF-8 file with one passage a line")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on Hugging Face")
    parser.add_argument("--reranker", default=RERANKER, help="the same, for a model that scores pairs")
    args = parser.parse_args(argv)
    try:
        passages = read_passages(args.corpus) if args.corpus else PASSAGES
        encoder = tw.models.load(args.model)
        reranker = tw.models.load(args.reranker)
        vectors = encoder.encode(passages, normalize=True, progress=len(passages) > 1000)
        matches = search(args.query, passages, vectors, encoder, reranker)
    except (OSError, ValueError) as error:
        sys.exit(f"embed.py: {printable(str(error))}")

    print(f"Best of {len(passages)} passages for: {printable(args.query)}")
    print("   score  cosine")
    for score, cosine, passage in matches:
        print(f"  {score:6.2f}  {cosine:6.3f}  {printable(passage)}")

    start = time.perf_counter()  # by now, every kernel is compiled
    search(args.query, passages, vectors, encoder, reranker)
    print(f"A search takes {(time.perf_counter() - start) * 1e3:.1f} ms; threads: {tw.get_num_threads()}")


if __name__ == "__main__":
    main()
