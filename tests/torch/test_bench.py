"""The `models` suite, on small random models in a folder."""

import importlib

import pytest

from tilewright.bench import OURS, Pace, Settings


class Brief(Settings):
    pace = Pace(1, 0)


@pytest.fixture
def suite(transformers):
    return importlib.import_module("tilewright.bench.suites.models")


@pytest.fixture
def saved(transformers, suite, tmp_path):
    def save(kind, auto):
        text = suite.paragraphs()[:20]
        tokenizer = transformers.BertTokenizer().train_new_from_iterator(text, 300, show_progress=False)
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
        config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes)
        auto.from_config(config).save_pretrained(tmp_path)
        tokenizer.save_pretrained(tmp_path)
        return str(tmp_path)

    return save


def test_an_encoder(transformers, suite, saved):
    [table] = suite.encoder_tables(saved("bert", transformers.AutoModel), Brief(threads=1, quick=True))
    assert table.contenders == [OURS, suite.GROUPS, "float32", "quantize_dynamic"]
    assert [0.999 < cosine.value < 1.001 for cosine in table.footer["worst cosine"].values()] == 4 * [True]
    worst, mean = (table.footer[f"{kind} cosine"]["quantize_dynamic"].value for kind in ("worst", "mean"))
    assert worst < mean


def test_a_decoder(transformers, suite, saved):
    [table] = suite.decoder_tables(saved("llama", transformers.AutoModelForCausalLM), Brief(threads=1, quick=True))
    assert table.contenders == [OURS, suite.GROUPS, suite.FOUR_BITS, "float32", "quantize_dynamic"]
    assert 250 < table.footer["perplexity"]["float32"].value < 350  # a random model guesses among 300 tokens
    assert 0 < abs(table.footer["against float32"][OURS].value) < 0.01
