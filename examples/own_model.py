"""A model of your own, written with `tw.nn`, and fused into one native call with `tw.program`.

    python examples/own_model.py

It is a small transformer that reads the bytes of a text and gives a probability for each of four classes.
Its weights are random here; yours would come from `tw.load`.
"""

import timeit

import numpy as np

import tilewright as tw

WIDTH, HEADS, LAYERS, CLASSES, LONGEST = 128, 4, 4, 4, 512


def random_weights():
    random = np.random.default_rng(0)

    def matrix(inputs, outputs):
        return random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)

    shapes = {"qkv": (WIDTH, 3 * WIDTH), "mix": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = {f"{layer}.{name}": matrix(*shape) for layer in range(LAYERS) for name, shape in shapes.items()}
    return weights | {"bytes": matrix(256, WIDTH), "places": matrix(LONGEST, WIDTH), "head": matrix(WIDTH, CLASSES)}


def build(weights):
    """The forward pass, over texts that lie end to end. `lengths` keeps each from seeing the others."""
    packed = {
        name: tw.pack(tw.quantize(matrix, "column", rotate=True))
        for name, matrix in weights.items()
        if name not in ("bytes", "places")
    }

    def forward(ids, places, lengths):
        x = tw.nn.embedding(ids, weights["bytes"]) + tw.nn.embedding(places, weights["places"])
        for layer in range(LAYERS):
            qkv = (tw.nn.rms_norm(x) @ packed[f"{layer}.qkv"]).reshape(-1, 3, HEADS, WIDTH // HEADS)
            attended = tw.nn.attention(qkv[:, 0], qkv[:, 1], qkv[:, 2], lengths=lengths)
            x = x + attended.reshape(-1, WIDTH) @ packed[f"{layer}.mix"]
            inner = tw.nn.activate(tw.nn.rms_norm(x) @ packed[f"{layer}.up"], "gelu")
            x = x + inner @ packed[f"{layer}.down"]
        return tw.nn.softmax(tw.nn.pool(tw.nn.rms_norm(x), lengths, "mean") @ packed["head"])

    return forward


def tokenize(texts):
    sequences = [np.frombuffer(text.encode()[:LONGEST], np.uint8) for text in texts]
    lengths = np.array([len(sequence) for sequence in sequences])
    return np.concatenate(sequences), np.concatenate([np.arange(length) for length in lengths]), lengths


def main():
    forward = build(random_weights())
    program = tw.program(forward)  # its first call records the function, and later ones run no Python

    texts = ["Hello.", "The tide is out.", "Bread goes stale in the fridge."]
    together = program(*tokenize(texts))
    for text, probabilities in zip(texts, together, strict=True):
        print(f"{np.array2string(probabilities, precision=3, floatmode='fixed')}  {text}")

    first = tokenize(texts[:1])
    print("The same bits as the plain function:", np.array_equal(together, forward(*tokenize(texts))))
    print("The same bits alone as in a batch:", np.array_equal(together[:1], program(*first)))
    for name, function in {"plain function": forward, "program": program}.items():
        seconds = min(timeit.repeat(lambda function=function: function(*first), number=1, repeat=200))
        print(f"One short text through the {name}: {seconds * 1e6:.0f} us")


if __name__ == "__main__":
    main()
