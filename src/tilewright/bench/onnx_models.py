"""Real ONNX models, and real inputs for them. Exporting needs PyTorch and transformers."""

import json
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import tilewright as tw
from tilewright.bench.conversions import converted
from tilewright.bench.prose import paragraphs
from tilewright.dtypes import Array

Feed: TypeAlias = dict[str, Array]

MINILM = "Xenova/all-MiniLM-L6-v2"
_VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
_RATE = 16_000  # of the speech models' samples
_SENTENCES = (  # in the phonetic alphabet, as a Piper voice reads them
    "ðə tˈaɪd kˈeɪm ɪn slˈoʊli, ænd ðə bˈoʊts bɪɡˈæn tə mˈuːv əɡˈɛnst ðɛɹ ɹˈoʊps.",  # noqa: RUF001
    "ʃiː lˈɛft ðə bɹˈɛd ɔnðə tˈeɪbəl, ænd wɛnt ˈaʊt tə lˈʊk æt ðə mˈuːn.",  # noqa: RUF001
    "ɐ smˈɔːl tɹˈeɪn kɹˈɔsᵻz ðə ɹˈɪvɚ twˈaɪs ɐ dˈeɪ, ɪn sˈʌmɚɹ ænd ɪn wˈɪntɚ.",  # noqa: RUF001
    "nˈoʊbɑːdi kʊd sˈeɪ wˈaɪ ðɪ ˈoʊld klˈɑːk hæd stˈɑːpt æt hˈæf pˈæst θɹˈiː.",  # noqa: RUF001
)


class Model(NamedTuple):
    path: Callable[[], Path]
    feed: Callable[[int], Feed]  # from the number of a sample. The first is timed, and only later ones calibrate.
    has_8_bits: bool = False


def _downloaded(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def _shipped(package: str, pattern: str) -> Path:
    """The package itself is not imported, so it may be installed without what it depends on."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name=package)
    return max(Path(spec.origin).parent.rglob(pattern))


def _exported(name: str, kind: str, feed: Callable[[int], Feed], axes: dict[int, str]) -> Path:
    def export(path: Path) -> None:
        import torch
        import transformers

        class Logits(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)

            def forward(self, x: Any) -> Any:
                return self.model(x).logits

        options: dict[str, Any] = {"input_names": ["x"], "dynamic_axes": {"x": axes}, "opset_version": 17}
        torch.onnx.export(Logits().eval(), (torch.from_numpy(feed(0)["x"]),), path, dynamo=False, **options)

    return converted(name, "logits.onnx", export)


def _channels_first(pixels: Any) -> Array:
    """From -1 to 1."""
    return np.ascontiguousarray(np.asarray(pixels, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1)


def _photograph(sample: int) -> Feed:
    """A crop of one of scikit-learn's two."""
    from sklearn.datasets import load_sample_images

    top, left = np.random.default_rng(sample).integers(200, size=2)
    return {"x": _channels_first(load_sample_images().images[sample % 2][top:, 100 + left :][:224, :224])}


def _printed(height: int, width: int, sample: int) -> Feed:
    from PIL import Image, ImageDraw, ImageFont

    page, text = Image.new("RGB", (width, height), "white"), paragraphs()[sample]
    for line in range(height // 48):
        ImageDraw.Draw(page).text((4, 48 * line + 6), text[20 * line :], "black", ImageFont.load_default(28))
    return {"x": _channels_first(page)}


def _phonemes(sample: int) -> Feed:
    """With no noise."""
    table = json.loads(_downloaded(_VOICE[0], f"{_VOICE[1]}.json").read_bytes())["phoneme_id_map"]
    ids = [number for symbol in f"^{'_'.join(_SENTENCES[sample % len(_SENTENCES)])}$" for number in table[symbol]]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array([0, 1, 0], np.float32)}


@cache
def _speech(sample: int) -> Array:
    """Three seconds of the voice. Only the first sample has the first sentence."""
    sentence = sample and 1 + sample % (len(_SENTENCES) - 1)
    wave = tw.onnx.InferenceSession(_downloaded(*_VOICE)).run(None, _phonemes(sentence))[0].ravel()
    resampled = np.interp(np.arange(3 * _RATE) * (22_050 / _RATE) + 100 * sample, np.arange(len(wave)), wave)
    return np.asarray(resampled[None] / resampled.std(), np.float32)


def _heard(sample: int) -> Feed:
    return {"x": _speech(sample)}


def _moment(sample: int) -> Feed:
    return {"input": _speech(sample)[:, 8000:8576] / 10, "state": np.zeros((2, 1, 128), "f4"), "sr": np.array(_RATE)}


def _tokens(sample: int) -> Feed:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(_downloaded(MINILM, "tokenizer.json")))
    ids = np.array([tokenizer.encode(" ".join(paragraphs()[32 * sample + 4 * n :][:4])).ids[:128] for n in range(8)])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


_CLASSIFIER = "AutoModelForImageClassification"

MODELS = {
    "ResNet-50": Model(
        partial(_exported, "microsoft/resnet-50", _CLASSIFIER, _photograph, {0: "batch", 2: "height", 3: "width"}),
        _photograph,
        has_8_bits=True,
    ),
    "ViT-base": Model(
        partial(_exported, "google/vit-base-patch16-224", _CLASSIFIER, _photograph, {0: "batch"}),
        _photograph,
        has_8_bits=True,
    ),
    "wav2vec2": Model(
        partial(_exported, "facebook/wav2vec2-base-960h", "AutoModelForCTC", _heard, {0: "batch", 1: "length"}),
        _heard,
        has_8_bits=True,
    ),
    "MiniLM": Model(partial(_downloaded, MINILM, "onnx/model.onnx"), _tokens, has_8_bits=True),
    "Piper": Model(partial(_downloaded, *_VOICE), _phonemes),
    "OCR-detect": Model(partial(_shipped, "rapidocr", "*_det*.onnx"), partial(_printed, 480, 640)),
    "OCR-turn": Model(partial(_shipped, "rapidocr", "*_cls*.onnx"), partial(_printed, 48, 192)),
    "OCR-read": Model(partial(_shipped, "rapidocr", "*_rec*.onnx"), partial(_printed, 48, 320)),
    "Silero": Model(partial(_shipped, "silero_vad", "silero_vad.onnx"), _moment),
}
