"""Convert a dense Granite 4.0 model from safetensors to a Q8_0 GGUF file, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[np.float32]

# GGUFWriter.add_<key> takes this field of config.json.
SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "shared_intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
    "attention_scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "bos_token_id": "bos_token_id",
    "eos_token_id": "eos_token_id",
    "pad_token_id": "pad_token_id",
}
TENSOR_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "output_linear": "ffn_down",
}
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    if set(config["layer_types"]) != {"attention"} or config["num_local_experts"]:
        raise ValueError("Only dense Granite models can be converted.")
    writer = gguf.GGUFWriter(target, "granite")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for key, field in SETTINGS.items():
        getattr(writer, f"add_{key}")(config[field])
    _add_tokenizer(writer, source)
    for stored_name, stored in _read_tensors(source / "model.safetensors"):
        for name, tensor in _in_llama_layout(stored_name, stored, config):
            if tensor.ndim == 1:
                writer.add_tensor(f"{name}.weight", tensor)
            else:
                writer.add_tensor(f"{name}.weight", gguf.quants.quantize(tensor, Q8_0), raw_dtype=Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    added = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([added.get(i, gguf.TokenType.NORMAL) for i in range(len(ids))])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template((source / "chat_template.jinja").read_text("utf-8"))


def _read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """A safetensors file is an 8-byte length, a JSON header of that length, then the data."""
    raw = np.memmap(path, mode="r")
    start = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(bytes(raw[8:start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}; only BF16 can be converted.")
        low, high = entry["data_offsets"]
        bits = np.array(raw[start + low : start + high].view("<u2"), "<u4")
        yield name, (bits << 16).view("<f4").reshape(entry["shape"])  # bfloat16 is the top half of a float32


def _in_llama_layout(name: str, tensor: Tensor, config: dict[str, Any]) -> list[tuple[str, Tensor]]:
    parts = name.split(".")
    block = f"blk.{parts[2]}." if parts[1] == "layers" else ""
    kind = parts[-2]
    if kind == "input_linear":
        gate, up = np.split(tensor, 2)
        return [(f"{block}ffn_gate", gate), (f"{block}ffn_up", up)]
    if heads := {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}.get(kind):
        # llama.cpp interleaves the two halves of each head's rotary dimensions.
        tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    return [(block + TENSOR_NAMES[kind], tensor)]
