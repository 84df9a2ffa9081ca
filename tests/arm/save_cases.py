"""Saves tiny models and what transformers says of them, for an emulated processor that has no torch."""

import json
import os
from pathlib import Path

from tests.checkpoints import load_oracle, oracle_beams, oracle_total, save_tiny_model
from tests.gguf_files.writing import write_gguf

cases, prompt = Path(os.environ["ARM_CASES"]), list(range(20, 90))
folder = save_tiny_model(cases / "llama", vocab_size=500, hidden_size=256, intermediate_size=256, head_dim=64)
write_gguf(folder, cases / "llama.gguf", stored_type="Q8_0")
oracle = load_oracle(folder)
expected = {
    "prompt": prompt,
    "total": oracle_total(oracle, prompt[:1], prompt[1:]),
    "beams": [tokens for tokens, _ in oracle_beams(oracle, prompt, 3, max_new_tokens=6)],
}
(cases / "expected.json").write_text(json.dumps(expected))
