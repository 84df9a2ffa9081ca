"""What adapters of rank 16 on every matrix cost: one on a lone row and on a prompt, and eight among 32 rows."""

import itertools
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from logitry.models import open_checkpoint
from logitry.models.spec import Linear, find_all

from ..common import report
from ..common.llms import TimedLLM, greedy
from ..common.timing import Estimate, interleave, seconds
from ..peers.llama_server import llama_server
from ..peers.models import LARGE, prepare

RANK, ADAPTERS = 16, 8
# Rows, the tokens of each one's prompt and output, and how many adapters they have in turn.
WORK = {"one row": (1, 2, 9, 1), "prefill": (1, 512, 1, 1), "32 rows": (32, 2, 6, ADAPTERS)}


def write_adapter(model: Path, folder: Path, seed: int) -> None:
    """As PEFT saves it, and for a GGUF file as llama.cpp converts it too."""
    checkpoint, random = open_checkpoint(model), np.random.default_rng(seed)
    named = find_all(Linear, (checkpoint.described or checkpoint.model).decoder.blocks)
    writer = gguf.GGUFWriter(folder.with_suffix(".gguf"), checkpoint.metadata.get("general.architecture", ""))
    tensors = {}
    for linear, own in zip(named, find_all(Linear, checkpoint.model.decoder.blocks), strict=True):
        for side, shape in {"A": (RANK, linear.inputs), "B": (linear.outputs, RANK)}.items():
            values = (0.01 * random.standard_normal(shape, np.float32)).astype(np.float16)
            tensors[linear.weight.name.replace(".weight", f".lora_{side}.weight")] = values
            writer.add_tensor(f"{own.weight.name}.lora_{side.lower()}", values)
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": RANK, "lora_alpha": RANK}))
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", RANK)
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()


def prompts_of(work: str) -> list[list[int]]:
    return np.random.default_rng(0).integers(100, 400, WORK[work][:2]).tolist()


def ours(model: Path, folders: list[Path], rounds: int) -> dict[str, dict[bool, np.ndarray]]:
    """The seconds of a step, or of the prompt, with and without."""

    def run(work: str, is_adapted: bool) -> float:
        (rows, _, new_tokens, count), prompts = WORK[work], prompts_of(work)
        params = [greedy(new_tokens, adapter=str(row % count) if is_adapted else None) for row in range(rows)]
        if new_tokens == 1:
            return seconds(partial(llm.generate, prompts, params, progress=False))
        return llm.step_seconds(prompts, params)

    with TimedLLM(str(model), enable_prefix_caching=False, kv_cache_tokens=4096) as llm:
        for number, folder in enumerate(folders):
            llm.add_adapter(str(number), folder)
        return {work: interleave({it: partial(run, work, it) for it in (False, True)}, rounds) for work in WORK}


def llama_cpp(program: str, model: Path, folders: list[Path]) -> dict[str, dict[bool, np.ndarray]]:
    """Its server's whole time for the requests, over their new tokens, which counts the short prompts too."""
    flags = ["-m", model / "model.gguf", "-np", 32, "-c", 32 * 768, "--cache-ram", 0, "--log-disable"]
    flags += ["--lora", ",".join(str(it.with_suffix(".gguf")) for it in folders)]

    def ask(work: str, is_adapted: bool, row: int) -> None:
        _, _, new_tokens, count = WORK[work]
        scales = [{"id": number, "scale": int(is_adapted and number == row % count)} for number in range(ADAPTERS)]
        body = {"prompt": prompts_of(work)[row], "n_predict": new_tokens, "lora": scales, "temperature": 0}
        body["logit_bias"] = [["a", 100]]  # it fails on the broken characters that random weights write
        client.post("/completion", json=body | {"ignore_eos": True, "cache_prompt": False}).raise_for_status()

    def run(work: str, is_adapted: bool) -> float:
        rows, _, new_tokens, _ = WORK[work]
        with ThreadPoolExecutor(rows) as pool:
            return seconds(lambda: list(pool.map(partial(ask, work, is_adapted), range(rows)))) / new_tokens

    with llama_server(program, *flags) as client:
        return {work: {it: np.array([run(work, it)]) for it in (False, True)} for work in WORK}


def main() -> None:
    parser = report.command_line(rounds=5)
    parser.add_argument("--forms", nargs="+", default=["safetensors", "gguf-q4_k_m"], help="Of the 1.5B shape.")
    parser.add_argument("--models", nargs="+", type=Path, help="Other folders, with a checkpoint or a model.gguf.")
    parser.add_argument("--llama-server", metavar="PROGRAM", help="Also run this on the GGUF files.")
    arguments, found = parser.parse_args(), {}
    for model in arguments.models or [prepare(LARGE, form) for form in arguments.forms]:
        with tempfile.TemporaryDirectory() as scratch:
            folders = [Path(scratch, str(number)) for number in range(ADAPTERS)]
            for seed, folder in enumerate(folders):
                write_adapter(model, folder, seed)
            found["Logitry", model.name] = ours(model, folders, arguments.rounds)
            if arguments.llama_server and (model / "model.gguf").exists():
                found["llama.cpp", model.name] = llama_cpp(arguments.llama_server, model, folders)
    rows = []
    for key, work in itertools.product(found, WORK):
        plain, adapted = found[key][work][False], found[key][work][True]
        milliseconds = (f"{1000 * np.median(each):.1f}" for each in (plain, adapted))
        rows.append([*key, work, *milliseconds, f"{Estimate.of(adapted / plain - 1):+.1%}"])
    header = ["Engine", "Weights", "Work", "Without, ms", "With, ms", "Extra time"]
    report.save("lora", report.table(header, rows), [dict(zip(header, row, strict=True)) for row in rows])


if __name__ == "__main__":
    main()
