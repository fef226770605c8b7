"""llama.cpp and CTranslate2, running the models that `tw.models` runs. Converting one needs transformers."""

import ctypes
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.bench.conversions import converted, ctranslate2_model
from tilewright.dtypes import Array
from tilewright.isa import host

LLAMA_CPP = "llama.cpp"
CALIBRATED = "4 bits calibrated"
KINDS = {"8 bits": "Q8_0", "4 bits": "Q4_0", CALIBRATED: "Q4_K_M"}  # its format against each of ours


class LlamaCppContext:
    """A sequence in llama.cpp, with the methods of our `Context`."""

    def __init__(self, model: str, kind: str, length: int, **options: bool) -> None:
        import llama_cpp

        self._library: Any = llama_cpp
        self._llama = self._library.Llama(str(gguf_file(model, kind)), n_ctx=length, verbose=False, **options)
        self.set_threads(host.usable_cores())

    def __len__(self) -> int:
        return int(self._llama.n_tokens)

    def set_threads(self, threads: int) -> None:
        self._library.llama_set_n_threads(self._llama.ctx, threads, threads)

    def truncate(self, n: int) -> None:
        self._llama.n_tokens = n  # `eval` drops the rest of the cache

    def feed(self, ids: Sequence[int], *, all_logits: bool = False) -> Array:
        """`all_logits` needs the option `logits_all`."""
        self._llama.eval(ids)
        if all_logits:
            return np.array(self._llama.scores[len(self) - len(ids) : len(self)])
        last = self._library.llama_get_logits_ith(self._llama.ctx, -1)
        return np.ctypeslib.as_array(last, (self._llama.n_vocab(),))


def ctranslate2_generator(model: str, threads: int) -> Callable[[Sequence[int], int], object]:
    """Takes a prompt and a count, and generates that many tokens. A count of 1 times the prompt."""
    folder = ctranslate2_model(model)
    import ctranslate2

    generator = ctranslate2.Generator(folder, compute_type="int8", intra_threads=threads)
    tokens = json.loads(Path(folder, "vocabulary.json").read_text("utf-8"))

    def generate(prompt: Sequence[int], count: int) -> object:
        texts = [tokens[index] for index in prompt]
        return generator.generate_batch([texts], min_length=count, max_length=count, include_prompt_in_result=False)

    return generate


def gguf_file(model: str, kind: str) -> Path:
    """The model in F16, or as llama.cpp quantizes that to a kind such as Q8_0."""
    make = partial(_write_gguf, model) if kind == "F16" else partial(_quantize_gguf, model, kind)
    return converted(model, f"{kind}.gguf", make)


def _quantize_gguf(model: str, kind: str, path: Path) -> None:
    import llama_cpp

    library: Any = llama_cpp
    options = library.llama_model_quantize_default_params()
    options.ftype = getattr(library, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if library.llama_model_quantize(bytes(gguf_file(model, "F16")), bytes(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not quantize {model} to {kind}")


def _write_gguf(model: str, path: Path) -> None:
    """For a Llama with SmolLM's kind of tokenizer. llama.cpp's own converter is in none of its packages."""
    import gguf
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    config = network.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_vocabulary(writer, transformers.AutoTokenizer.from_pretrained(model))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in network.named_parameters():
        tensor = (parameter.half() if parameter.ndim == 2 else parameter.float()).detach().numpy()
        if ".q_proj." in name or ".k_proj." in name:  # the rows that turn together go side by side
            halves = tensor.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: Any, tokenizer: Any) -> None:
    from gguf import TokenType

    ids = range(len(tokenizer))
    special = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([TokenType.CONTROL if index in special else TokenType.NORMAL for index in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)
