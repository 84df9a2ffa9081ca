"""llama.cpp's converter with no vocabulary: `bare_gguf.py LLAMA_CPP_SOURCE CHECKPOINT TYPE TARGET_FILE`.

For several families it takes only their own tokenizers, and the benchmarks give the engines ids.
"""

import sys
from pathlib import Path

source, checkpoint, kind, target = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]

import conversion  # noqa: E402
import gguf  # noqa: E402

settings = conversion.ModelBase.load_hparams(Path(checkpoint), False)
# It knows Gemma 4 unified only with its images, and some layers only as the released config.json names them.
converter = conversion.get_model_class(settings["architectures"][0].replace("Unified", ""))
converter.no_mtp = True
if types := settings.get("layer_types"):
    older = {"full_attention": "attention"} if "mamba_n_heads" in settings else {"indexed_attention": "full_attention"}
    settings["layer_types"] = [older.get(name, name) for name in types]
model = converter(Path(checkpoint), gguf.LlamaFileType[f"MOSTLY_{kind.upper()}"], Path(target), hparams=settings)
model.set_vocab = model._set_vocab_none
model.gguf_writer.add_vocab_size(settings["vocab_size"])
model.write()
