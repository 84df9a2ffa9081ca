"""Runs llama.cpp's converter on many checkpoints in one process: `convert.py SOURCE FOLDER...`.

It takes only tokenizers that it knows, so the vocabulary is left out unless the folder's name begins with `spelled`.
One that begins with `seeing` has its vocabulary written as SmolLM's, and gets a projector too.
"""

import json
import sys
import traceback
from pathlib import Path

source, *folders = map(Path, sys.argv[1:])
sys.path[:0] = [str(source), str(source / "gguf-py")]

import conversion  # noqa: E402
import gguf  # noqa: E402


def write_projector(folder, settings):
    kind = conversion.get_model_class(conversion.get_model_architecture(settings, conversion.ModelType.MMPROJ), True)
    kind(folder, gguf.LlamaFileType.ALL_F32, folder / "mmproj.gguf").write()


def dense_nemotron(folder):
    """transformers fills in the keys of experts, and the converter would then write a mixture's architecture."""
    stored = json.loads((folder / "config.json").read_bytes())
    return {"hparams": stored} if "hybrid_override_pattern" in stored else {}


for folder in folders:
    try:
        settings = conversion.ModelBase.load_hparams(folder, False)
        kind = conversion.get_model_class(conversion.get_model_architecture(settings, conversion.ModelType.TEXT))
        kind.no_mtp = not settings.get("mtp_num_hidden_layers")  # or it insists on layers that draft
        model = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", **dense_nemotron(folder))
        writing = getattr(model, "impl", model)
        if folder.name.startswith("seeing"):
            writing.set_vocab, writing.get_vocab_base_pre = writing._set_vocab_gpt2, lambda _: "smollm"
            write_projector(folder, settings)
        elif not folder.name.startswith("spelled"):
            writing.set_vocab = writing._set_vocab_none
        model.write()
    except Exception:
        (folder / "error.txt").write_text(traceback.format_exc())
