"""The engines, from a JPEG file and a question to the length of the prompt, once they have answered.

As a program, it runs the one that its argument names.
"""

import sys
from pathlib import Path
from typing import Any

from PIL import Image

from ..common.workloads import weight_options
from ..peers.worker import Answer, serve


def asking(image: dict[str, Any], question: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": [image, {"type": "text", "text": question}]}]


def logitry(folder: str, dtype: str) -> Answer:
    from logitry import LLM, SamplingParams

    llm = LLM(folder, device="cpu", speculation="off", **weight_options(dtype))

    def ask(file: str, question: str, tokens: int = 1, width: int = 1) -> dict[str, int]:
        search = {"beam_width": width} if width > 1 else {"temperature": 0}
        params = SamplingParams(max_tokens=tokens, ignore_eos=True, **search)
        messages = asking({"type": "image", "image": Path(file).read_bytes()}, question)
        [result] = llm.chat(messages, params, progress=False)
        return {"prompt_tokens": len(result.prompt_token_ids)}

    return ask


def transformers(folder: str, dtype: str) -> Answer:
    """It has no int8 on a CPU, so it then runs in bfloat16."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    floats = torch.float32 if dtype == "float32" else torch.bfloat16
    processor = AutoProcessor.from_pretrained(folder)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=floats, attn_implementation="sdpa")

    def ask(file: str, question: str) -> dict[str, int]:
        messages = asking({"type": "image", "image": Image.open(file)}, question)
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        inputs = processor.apply_chat_template(messages, **options).to(floats)
        model.generate(**inputs, max_new_tokens=1, do_sample=False)
        return {"prompt_tokens": inputs.input_ids.shape[1]}

    return ask


if __name__ == "__main__":
    serve({"logitry": logitry, "transformers": transformers}[sys.argv[1]])
