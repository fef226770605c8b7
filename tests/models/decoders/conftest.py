"""Tiny decoders. Those with random weights come from transformers, which also gives the right answers."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw

LLAMA = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 600,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GPT2 = {"vocab_size": 300, "n_embd": 64, "n_layer": 2, "n_head": 4, "bos_token_id": 1, "eos_token_id": 2}
OWN = {
    "gemma3_text": {"head_dim": 24, "sliding_window": 7, "sliding_window_pattern": 2, "query_pre_attn_scalar": 24},
    "phi3": {"pad_token_id": 0},
    "smollm3": {"pad_token_id": 0, "no_rope_layer_interval": 2},
}
SPECIAL = ["<unk>", "<s>", "</s>", "<|end|>"]
WORDS = ["▁one", "▁two", "▁three", "▁four", "▁five", "EN", "D!", "ING"]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}assistant:"


class Folder:
    """A model's folder, and the means to change it."""

    def __init__(self, path, network=None):
        self.path = path
        self.network = network
        self.tokenizer = _tokenizer()
        self.tokenizer.save(str(path / "tokenizer.json"))
        self.edit("tokenizer_config.json", bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE)

    def load(self, **options):
        return tw.models.load(self.path, **options)

    def edit(self, name="config.json", without=(), **settings):
        file = self.path / name
        old = json.loads(file.read_text("utf-8")) if file.exists() else {}
        file.write_text(json.dumps({key: value for key, value in old.items() if key not in without} | settings))
        return self

    def expected(self, ids):
        """transformers' logits, from the folder as it is now."""
        import torch
        from transformers import AutoModelForCausalLM

        network = AutoModelForCausalLM.from_pretrained(self.path, dtype=torch.float32)
        with torch.no_grad():
            return network(torch.tensor([list(ids)])).logits[0].numpy()


def _tokenizer():
    """Llama's kind: it adds <s>, drops the first space of a text, and spells unknown characters in bytes."""
    tokenizers = pytest.importorskip("tokenizers")
    tokens = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *WORDS]
    model = tokenizers.models.BPE({token: index for index, token in enumerate(tokens)}, [], byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(left=1)]
    )
    return tokenizer


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """Makes a `Folder`. Its weights are large enough for attention to be choosy, and no gain is 1 or bias 0."""
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    transformers.logging.disable_progress_bar()
    root = tmp_path_factory.mktemp("random")

    def make(family="llama", **settings):
        config = transformers.AutoConfig.for_model(
            family, **(GPT2 if family == "gpt2" else LLAMA) | OWN.get(family, {}) | settings
        )
        network = transformers.AutoModelForCausalLM.from_config(config).eval()
        rng = np.random.default_rng(0)
        for name, parameter in network.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight") and family != "gemma3_text"  # which adds 1
            values = rng.normal(is_gain, 0.3 if parameter.ndim == 1 else 0.125, parameter.shape)
            parameter.data = torch.from_numpy(values).float()
        path = Path(tempfile.mkdtemp(dir=root))
        network.save_pretrained(path)
        return Folder(path, network)

    return make


@pytest.fixture(scope="session")
def decoder(random_model):
    """An 8-bit Llama that never ends an answer by itself."""
    return random_model(eos_token_id=None).load()


@pytest.fixture
def reciting(tmp_path):
    """Makes the `Folder` of a Llama that answers any prompt with the given tokens, over and over.

    They must all differ. Its layers do nothing, and its head maps each token's embedding to the next token.
    """

    def make(*script, **settings):
        folder = Folder(Path(tempfile.mkdtemp(dir=tmp_path)))
        ids = [token if isinstance(token, int) else folder.tokenizer.token_to_id(token) for token in script]
        table, head = np.zeros((2, 300, 64), np.float32)
        table[:, 0] = 1
        table[ids[:-1]] = np.eye(64)[1 : len(ids)]
        head[ids] = np.eye(64)[: len(ids)]
        shapes = {"self_attn.q_proj": (64, 64), "self_attn.k_proj": (32, 64), "self_attn.v_proj": (32, 64)}
        shapes |= {"self_attn.o_proj": (64, 64), "mlp.gate_proj": (96, 64), "mlp.up_proj": (96, 64)}
        shapes |= {"mlp.down_proj": (64, 96), "input_layernorm": 64, "post_attention_layernorm": 64}
        tensors = {f"model.layers.0.{name}": np.zeros(shape, np.float32) for name, shape in shapes.items()}
        tensors |= {"model.embed_tokens": table, "model.norm": np.ones(64, np.float32), "lm_head": head}
        save_file({f"{name}.weight": tensor for name, tensor in tensors.items()}, folder.path / "model.safetensors")
        return folder.edit(**LLAMA | {"model_type": "llama", "num_hidden_layers": 1} | settings)

    return make


@pytest.fixture
def interrupt(monkeypatch):
    """`interrupt(n)` makes the nth run of any network end in Ctrl-C, once its keys and values are written."""
    extending = tw.nn.extending

    def after(runs):
        countdown = iter(range(runs - 1, -1, -1))

        @contextmanager
        def interrupted(caches, counts):
            with extending(caches, counts) as step:
                yield step
                if next(countdown, None) == 0:
                    raise KeyboardInterrupt

        monkeypatch.setattr(tw.nn, "extending", interrupted)

    return after


@pytest.fixture
def runs(monkeypatch):
    """How many tokens each run of a network reads."""
    found = []
    extending = tw.nn.extending

    def counting(caches, counts):
        found.append(sum(counts))
        return extending(caches, counts)

    monkeypatch.setattr(tw.nn, "extending", counting)
    return found
