"""A seeded fuzzer for the readers of ncnn's, GGUF, ONNX and saved files and of folders, under caps on memory and time.

    python tools/fuzz_files.py ncnn --first 0 --rounds 50000
    python tools/fuzz_files.py gguf --first 0 --rounds 50000
    python tools/fuzz_files.py onnx --first 0 --rounds 50000
    python tools/fuzz_files.py folder --first 0 --rounds 50000
    python tools/fuzz_files.py saved --first 0 --rounds 50000

A round damages a good file. It must then load and work, or be refused by a ValueError that names it. For Linux.
"""

import argparse
import copy
import faulthandler
import json
import os
import re
import resource
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import tilewright as tw

SPARE_BYTES = 256 * 2**20  # of address space; the compiler needs some
ROUND_SECONDS = 20  # of CPU time, compiling included

Round = Callable[[Random], None]

FLOAT16_TAG, INT8_TAG, ONE = bytes.fromhex("476b3001"), bytes.fromhex("384b0d00"), np.float32(1).tobytes()
WORDS = [INT8_TAG, FLOAT16_TAG, bytes.fromhex("838b3401"), bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f"]
NUMBERS = b"0 1 2 3 4 -1 400 612 802 65536 2147483647 -2147483648 -23303 1e99 1e-99 nan 1,2".split(b" ")
ODD = [None, True, 0, 1, -1, 2, 3, 0.5, 2**20, 2**31, 2**40, 2**63, 2**64, "", "row", "group", "float", "q.codes"]
ODD += ["\x1b", "I8", "U8", "F32", "BF16", "BOOL", "F4", [], [6], [2, 3], [0, 2**40], [2**62, 0], {}, [[]]]
ODD += [4, 8, -2, [16, 1], [1, 256], [0, 1], [5], [1] * 70, "F16", "I16"]
MODEL_WORDS = ["gpt2", "mistral", "qwen2", "qwen3", "bert", "llama3", "{{", "a", 16, 32, 2**31 - 1, 1e38, 1e-300, False]

# Layers, with the bytes that they own. Each Gemm takes rows of three.
OTHERS = {
    "InnerProduct o 1 1 x y 0=3 1=1 2=9 8=2": INT8_TAG + 10 * ONE,
    "InnerProduct o 1 1 x y 0=3 2=9": (1 + 256 + 3) * ONE,
    "Embed o 1 1 x y 0=2 1=3 2=1 3=6": bytes(4) + 8 * ONE,
    "LayerNorm o 1 1 x y 0=3 1=1e-5": 6 * ONE,
    "RMSNorm o 1 1 x y 0=3": 3 * ONE,
    "MemoryData o 0 1 y 0=2 1=3 11=2 21=0": FLOAT16_TAG + 6 * ONE,
    'Reshape o 1 1 x y 6="1, 3" -23309=2,1,2': b"",
}
GEMMS = {
    "Gemm g 1 1 x g 0=2.0 1=0.5 5=1 6=1 8=1 9=3 10=4 18=2": INT8_TAG + ONE + bytes(4) + 2 * ONE,
    "Gemm h 1 1 x h 3=1 4=1 7=2 9=3 14=1 18=2": INT8_TAG + 4 * ONE,
    "Gemm i 1 1 x i 2=1 4=1 5=1 6=1 7=2 8=2 9=3 10=3": 2 * (FLOAT16_TAG + 3 * ONE) + bytes(4) + 4 * ONE,
    "Gemm j 1 1 x j 3=1 5=1 8=2 9=3 18=411": (1 + 2 + 3) * ONE,
}


def damage_bytes(data: bytes, dice: Random) -> bytes:
    at, other = (dice.randrange(len(data) + 1) for _ in range(2))
    return dice.choice(
        [
            data[:at],
            data[:at] + data[other:],
            data[:at] + dice.randbytes(1) + data[at + 1 :],
            data[:at] + dice.randbytes(dice.randrange(3)) + data[at + dice.randrange(3) :],
            data[: at & ~3] + dice.choice(WORDS) + data[(at & ~3) + 4 :],
        ]
    )


def damage_text(text: bytes, dice: Random) -> bytes:
    number, numbers = dice.choice(NUMBERS), [match.span() for match in re.finditer(rb"\d+", text)]
    start, end = dice.choice(numbers or [(0, 0)])
    added = text[:end] + b" %d=%s" % (dice.randrange(23), number) + text[end:]
    return dice.choice([text[:start] + number + text[end:], added, damage_bytes(text, dice)])


def ncnn_files() -> Round:
    def run(dice: Random) -> None:
        layers = [dice.choice(list(OTHERS.items())), *dice.sample(list(GEMMS.items()), 2)]
        text = "\n".join(["7767517", "4 4", "Input x 0 1 x", *(line for line, _ in layers), ""]).encode()
        weights = b"".join(data for _, data in layers)
        for _ in range(dice.randint(1, 3)):
            if dice.random() < 0.6:
                text = damage_text(text, dice)
            else:
                weights = damage_bytes(weights, dice)
        Path("m.param").write_bytes(text)
        Path("m.bin").write_bytes(weights)
        for layer in tw.ncnn.load("m.param", "m.bin").values():
            for count in range(3):
                with suppress(TypeError, ValueError):  # it may now want other inputs
                    layer(*np.ones((count, 3, 3), np.float32))

    return run


def places(node: Any) -> Iterator[tuple[Any, Any]]:
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def damage_header(data: bytes, dice: Random) -> bytes:
    """It stays JSON, so that the damage gets past the parser."""
    end = 8 + int.from_bytes(data[:8], "little")
    metadata = (header := json.loads(data[8:end]))["__metadata__"]
    metadata["tilewright.contents"] = json.loads(metadata["tilewright.contents"])
    for _ in range(dice.randint(1, 2)):
        node, key = dice.choice(found := list(places(header)))
        namesakes = [other[key] for other, name in found if name == key]
        node[key] = json.loads(json.dumps(dice.choice(dice.choice([ODD, namesakes]))))
        if dice.random() < 0.1:
            del node[key]
    if "tilewright.contents" in metadata:
        metadata["tilewright.contents"] = json.dumps(metadata["tilewright.contents"])
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


def saved_files() -> Round:
    w = np.float32([[1, -2], [3, 4], [-5, 0]])
    q, empty = tw.quantize(w, "column"), tw.Quantized(np.zeros((0, 2), np.int8), 1.0)
    four, rotated = tw.quantize(w, "column", bits=4, offsets=True), tw.quantize(w, "column", rotate=True)
    version_1 = {"w": w, "q": q, "p": tw.pack(q), "f": tw.pack(w), "empty": tw.pack(empty)}
    version_2 = {"w": w, "q": four.T, "p": tw.pack(four), "r": tw.pack(rotated, input_scales=w[:, 0])}
    samples = []
    stepped = tw.quantize(w, "column", bits=4, stepped=True)
    for mapping in (version_1, version_2, {"q": stepped.T, "p": tw.pack(stepped)}):
        tw.save("m.safetensors", mapping)
        samples.append(Path("m.safetensors").read_bytes())

    def run(dice: Random) -> None:
        Path("m.safetensors").write_bytes(dice.choice([damage_header, damage_bytes])(dice.choice(samples), dice))
        for value in tw.load("m.safetensors").values():
            if isinstance(value, tw.Packed):
                value.unpack()

    return run


def load_and_chat(path: Path) -> None:
    decoder = tw.models.load(path)
    with suppress(ValueError):  # its template, its tokens or its weights may now be useless
        decoder.chat([{"role": "user", "content": "abba c"}], max_tokens=2)


def gguf_files() -> Round:
    from damage_gguf import write_damaged

    def run(dice: Random, faults: int | None = None) -> None:
        path = Path("m.gguf")
        write_damaged(path, dice, dice.randrange(3) if faults is None else faults)
        if faults is None and dice.random() < 0.5:
            data = path.read_bytes()
            header_end = dice.choice([2000, len(data)])
            path.write_bytes(damage_bytes(data[:header_end], dice) + data[header_end:])
        load_and_chat(path)

    run(Random(0), faults=0)  # the packages and the kernels load before the cap is set
    return run


def damage_json(data: bytes, dice: Random) -> bytes:
    node, key = dice.choice(list(places(settings := json.loads(data))))
    node[key] = dice.choice([*ODD, *MODEL_WORDS])
    if dice.random() < 0.1:
        del node[key]
    return json.dumps(settings).encode()


def model_folders() -> Round:
    from damage_gguf import write_as_folder

    checkpoint, saved = Path("checkpoint"), Path("saved")
    write_as_folder(checkpoint)
    tw.models.load(checkpoint).save(saved)
    originals = {file: file.read_bytes() for file in sorted([*checkpoint.iterdir(), *saved.iterdir()])}

    def run(dice: Random) -> None:
        for file, data in originals.items():
            file.write_bytes(data)
        file = dice.choice([checkpoint / "config.json", *originals])
        past_the_parser = damage_json if file.suffix == ".json" else damage_header
        file.write_bytes(dice.choice([past_the_parser, past_the_parser, damage_bytes])(originals[file], dice))
        load_and_chat(file.parent)

    load_and_chat(saved)  # the packages and the kernels load before the cap is set
    return run


def onnx_files() -> Round:
    import damage_onnx

    models, path = damage_onnx.good_models(), Path("model/m.onnx")
    damage_onnx.write_surroundings(path.parent)

    def run(dice: Random) -> None:
        model = copy.deepcopy(dice.choice(models))
        faults = dice.choice([0, 1, 1, 1, 2, 3])
        for _ in range(faults):
            damage_onnx.damage(model, dice)
        path.write_bytes(model.SerializeToString() if faults else damage_bytes(model.SerializeToString(), dice))
        try:
            session = tw.onnx.InferenceSession(path)
            assert not damage_onnx.reads_outside(model)
            session.run(None, damage_onnx.FEED)
        except (NotImplementedError, MemoryError, IndexError, TypeError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    tw.onnx.InferenceSession(models[0]).run(None, damage_onnx.FEED)  # the packages load before the cap is set
    return run


READERS = {
    "onnx": (onnx_files, r".*(model|node|tensor|input|value|type|index)"),
    "folder": (model_folders, r"(cannot load )?(checkpoint|saved)"),
    "gguf": (gguf_files, r"m\.gguf"),
    "ncnn": (ncnn_files, r"m\.param(.* line \d+| has no Gemm)"),
    "saved": (saved_files, r"cannot load m\.safetensors: "),
}


def fuzz(reader: str, seeds: range) -> int:
    """The number of files refused."""
    prepare, refusal = READERS[reader]
    run, refused = prepare(), 0
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for seed in seeds:
        Path("seed").write_text(str(seed))
        signal.setitimer(signal.ITIMER_PROF, ROUND_SECONDS)  # its signal ends the process
        try:
            run(Random(seed))
        except ValueError as error:
            if not (re.match(refusal, str(error)) and str(error).isprintable()):
                raise
            refused += 1
    return refused


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--first", type=int, default=0, help="the first round's seed")
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--folder", help="where the last round's files and seed stay (default: a temporary one)")
    args = parser.parse_args()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("error")
    tw.set_num_threads(1)  # threads' stacks would count against the cap
    os.chdir(args.folder or tempfile.mkdtemp())
    print(f"The last round's files and seed are in {Path.cwd()}", flush=True)
    refused = fuzz(args.reader, range(args.first, args.first + args.rounds))
    print(f"{args.rounds - refused} loaded, {refused} refused")


if __name__ == "__main__":
    main()
