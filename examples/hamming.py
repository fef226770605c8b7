"""Search binary embeddings by Hamming distance, with a kernel of your own.

    python examples/hamming.py

An embedding keeps one bit of each value, its sign, so an index is a 32nd of its size in float32. The distance of two
is the number of bits in which they differ. docs/kernels.md teaches the language.
"""

import numpy as np

import tilewright as tw
from tilewright.lang import In, Out, Var, i32, kernel, u64


# Queries are the inner axis, so each run of the index is read from memory once for all of them.
@kernel(In("queries", u64, "m words"), In("index", u64, "n words"), Out("out", i32, "m n"), over="n/256 m")
def distances(fn, args, entries, query):
    lanes = fn.lanes(u64)
    with fn.loop(entries.start, entries.stop) as entry:
        bits = Var(fn.const(u64, 0, lanes))
        for word, count in fn.sweep(args.words, lanes):
            x = args.queries.at(query, word).load(lanes, count)
            y = args.index.at(entry, word).load(lanes, count)
            bits.value += (x ^ y).bit_count()
        args.out[query, entry] = bits.value.reduce("add").to(i32)


def numpy_distances(queries, index):
    return np.bitwise_count(queries[:, None] ^ index).sum(-1)


def binarize(embeddings):
    """The signs of each row, in 64-bit words. The last word is filled with zeros."""
    signs = np.packbits(embeddings > 0, axis=-1)
    return np.pad(signs, [(0, 0), (0, -signs.shape[1] % 8)]).view(np.uint64)


def search(queries, index, k):
    """For each query, the distances and the places of its `k` nearest entries, nearest first."""
    negated, places = tw.topk(-distances(queries, index), k)
    return -negated, places


def main():
    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((20_000, 384), np.float32)
    wanted = [7, 1234, 19_999]
    noisy = embeddings[wanted] + rng.standard_normal((len(wanted), 384), np.float32)

    nearest, places = search(binarize(noisy), binarize(embeddings), k=2)
    for entry, (best, second), (place, _) in zip(wanted, nearest, places, strict=True):
        print(f"A noisy copy of entry {entry} finds entry {place}, {best} bits away. The next is {second} bits away.")


if __name__ == "__main__":
    main()
