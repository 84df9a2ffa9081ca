"""GPTQ, AWQ and FP8 against Q4_1, with random weights in Qwen2.5-1.5B's shape. All have a tied head in bfloat16."""

import gc
import json
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gguf
import numpy as np
import psutil
import torch
from safetensors.torch import save_file

from ..common import report
from ..common.llms import QWEN_CONFIG, TimedLLM, greedy
from ..common.timing import interleave, seconds

_GROUP, _STEPS, _PROMPT = 128, 8, 256
_FOUR_BITS = {"bits": 4, "group_size": _GROUP}
_SCHEMES = {
    "GPTQ": _FOUR_BITS | {"quant_method": "gptq"},
    "GPTQ, reordered": _FOUR_BITS | {"quant_method": "gptq", "desc_act": True},
    "AWQ": _FOUR_BITS | {"quant_method": "awq"},
    "FP8": {"quant_method": "fp8", "weight_block_size": [_GROUP, _GROUP]},
}
_WIDTH, _INNER, _KEYS = QWEN_CONFIG["hidden_size"], QWEN_CONFIG["intermediate_size"], 256
_MATRICES = {
    "self_attn.q_proj": (_WIDTH, _WIDTH),
    "self_attn.k_proj": (_KEYS, _WIDTH),
    "self_attn.v_proj": (_KEYS, _WIDTH),
    "self_attn.o_proj": (_WIDTH, _WIDTH),
    "mlp.gate_proj": (_INNER, _WIDTH),
    "mlp.up_proj": (_INNER, _WIDTH),
    "mlp.down_proj": (_WIDTH, _INNER),
}


def _noise(*shape: int) -> torch.Tensor:
    return (0.02 * torch.randn(shape[0] // 128, *shape[1:])).repeat(128, 1)


def _packed(scheme: dict, outputs: int, inputs: int) -> dict[str, torch.Tensor]:
    groups = inputs // _GROUP
    if scheme["quant_method"] == "fp8":
        scales = torch.full((outputs // _GROUP, groups), 2e-4)
        return {
            "weight": (_noise(outputs, inputs) / 2e-4).clamp(-448, 448).to(torch.float8_e4m3fn),
            "weight_scale_inv": scales,
        }
    shape = (inputs, outputs // 8) if scheme["quant_method"] == "awq" else (inputs // 8, outputs)
    order = np.random.default_rng(0).permutation(inputs) if scheme.get("desc_act") else np.arange(inputs)
    return {
        "qweight": torch.randint(-(2**31), 2**31, shape, dtype=torch.int32),
        "qzeros": torch.full((groups, outputs // 8), 0x77777777, dtype=torch.int32),
        "scales": torch.full((groups, outputs), 0.004, dtype=torch.float16),
        "g_idx": torch.tensor(order // _GROUP, dtype=torch.int32),
    }


def _floats(config: dict) -> dict[str, torch.Tensor]:
    layer = {f"{name}_layernorm.weight": torch.ones(_WIDTH) for name in ("input", "post_attention")}
    layer |= {f"{name}.bias": torch.zeros(_MATRICES[name][0]) for name in list(_MATRICES)[:3]}
    table = _noise(config["vocab_size"], _WIDTH).bfloat16()
    return _in_each_layer(config, layer) | {"model.embed_tokens.weight": table, "model.norm.weight": torch.ones(_WIDTH)}


def _in_each_layer(config: dict, layer: dict) -> dict:
    return {
        f"model.layers.{at}.{name}": each for at in range(config["num_hidden_layers"]) for name, each in layer.items()
    }


def write_safetensors(folder: Path, config: dict, scheme: dict) -> Path:
    layer = {f"{name}.{end}": it for name, shape in _MATRICES.items() for end, it in _packed(scheme, *shape).items()}
    tensors = _floats(config) | _in_each_layer(config, layer)
    save_file({name: each.clone() for name, each in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    return folder / "model.safetensors"


def write_gguf(folder: Path, config: dict) -> Path:
    kinds, writer = gguf.GGMLQuantizationType, gguf.GGUFWriter(folder / "model.gguf", "qwen2")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config["num_hidden_layers"])
    layer = {f"{name}.weight": gguf.quantize(_noise(*shape).numpy(), kinds.Q4_1) for name, shape in _MATRICES.items()}
    tensors = {name: (blocks, kinds.Q4_1) for name, blocks in _in_each_layer(config, layer).items()}
    for name, floats in _floats(config).items():
        tensors[name] = floats.view(torch.uint8).numpy(), kinds.BF16 if floats.ndim > 1 else kinds.F32
    for name, (stored, kind) in tensors.items():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight", ".bias"]), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"


def _prompts(count: int, length: int) -> list[list[int]]:
    return np.random.default_rng().integers(3, 1000, (count, length)).tolist()


def _prefill(llm: TimedLLM) -> float:
    return seconds(partial(llm.generate, _prompts(1, _PROMPT), greedy(1), progress=False))


def main() -> None:
    parser = report.command_line(rounds=3)
    parser.add_argument("--layers", type=int, default=QWEN_CONFIG["num_hidden_layers"])
    given = parser.parse_args()
    config, runs, rows = QWEN_CONFIG | {"num_hidden_layers": given.layers}, {}, {}
    with ExitStack() as loaded:
        for name, scheme in {"Q4_1": None, **_SCHEMES}.items():
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                file = write_safetensors(folder, config, scheme) if scheme else write_gguf(folder, config)
                load = partial(TimedLLM, temporary, kv_cache_tokens=1024, max_model_len=1024)
                load().close()  # which compiles its kernels
                gc.collect()
                before, start = psutil.Process().memory_info().rss, time.perf_counter()
                llm = loaded.enter_context(load())
                memory = (psutil.Process().memory_info().rss - before) / file.stat().st_size
                rows[name] = [f"{time.perf_counter() - start:.1f} s", f"{memory:.2f}"]
            runs |= {(name, count): partial(llm.step_seconds, _prompts(count, 4), greedy(_STEPS)) for count in (1, 32)}
            runs[name, _PROMPT] = partial(_prefill, llm)
        times = interleave(runs, given.rounds)
    for (name, tokens), taken in times.items():
        rows[name].append(f"{tokens / np.median(taken):.1f} ({np.median(times['Q4_1', tokens] / taken):.0%})")
    header = "Weights", "Loads in", "Memory / file", "One row, tokens/s (of Q4_1's)", "32 rows", "Prefill"
    report.save("packed", report.table(header, ([name, *row] for name, row in rows.items())), rows)


if __name__ == "__main__":
    main()
