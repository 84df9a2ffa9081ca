"""`logitry generate`: the answer to one prompt."""

import contextlib
import sys

from logitry.api.defaults import IN_A_CHAT
from logitry.cli.console import AnswerPrinter, input_lines, note
from logitry.contract.params import SamplingParams
from logitry.service.loading import load_runtime
from logitry.service.options import ModelOptions


def generate(
    model: str, options: ModelOptions, prompt: str, params: SamplingParams, chat: bool, images: list[str]
) -> None:
    prompt = "\n".join(input_lines()) if prompt == "-" else prompt
    with contextlib.closing(load_runtime(model, options)) as runtime:
        named, will_truncate = [(f"--image {path:.100}", path) for path in images], bool(params.truncate_prompt_tokens)
        given = runtime.render_message(prompt, named, None, will_truncate) if chat else prompt
        [request] = runtime.prepare([given], params, stream=True, defaults=IN_A_CHAT if chat else None)
        first = AnswerPrinter(is_verbatim=not sys.stdout.isatty()).stream(runtime, request).outputs[0]
    if runtime.chat_template.source and not chat and first.token_ids and not (first.text.strip() or first.reasoning):
        note("logitry: the answer is blank. This model is made for chats: add --chat to send the prompt as a message.")
