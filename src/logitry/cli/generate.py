"""`logitry generate`: the texts go to standard output, and what is said about them to standard error."""

import contextlib
import io
import sys
from collections.abc import Sequence

from logitry.api.defaults import IN_A_CHAT
from logitry.api.feed import Feed
from logitry.contract.errors import LogitryError
from logitry.contract.outputs import CompletionOutput, TokenLogprobs
from logitry.contract.params import SamplingParams
from logitry.server.loading import load_runtime
from logitry.server.options import ModelOptions


def generate(model: str, options: ModelOptions, prompt: str, params: SamplingParams, chat: bool) -> None:
    """The first output is streamed, and the others follow it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model writes characters that not every locale has
    with contextlib.closing(load_runtime(model, options)) as runtime:
        prompts = [runtime.render_chat([{"role": "user", "content": prompt}]) if chat else prompt]
        [request] = runtime.prepare(prompts, params, stream=True, defaults=IN_A_CHAT if chat else None)
        with Feed(runtime.engine, [request]) as feed:
            for updates in feed:
                deltas = [delta for update in updates for delta in update.deltas]
                print("".join(delta.text for delta in deltas if delta.index == 0), end="", flush=True)
    outputs = sorted(request.outputs, key=lambda output: output.index)
    for output in outputs:
        print(output.text if output.index else "", flush=True)
        if output.index == 0:
            _print_logprobs("prompt", request.prompt_logprobs)
        _print_logprobs(f"output {output.index}", output.logprobs)
        _print_summary(output)
    if all(output.finish_reason == "error" for output in outputs):
        raise LogitryError("no output could be finished")


def _print_logprobs(label: str, entries: Sequence[TokenLogprobs | None] | None) -> None:
    """A line a token: the actual one, then its alternatives."""
    for entry in filter(None, entries or []):
        cells = (f"{found.decoded_token!r} {found.logprob:.4f}" for found in entry.values())
        print(f"{label}:", *cells, sep="\t", file=sys.stderr)


def _print_summary(output: CompletionOutput) -> None:
    facts = [
        *([f"score {output.score:.4f}"] if output.score is not None else []),
        *([f"item {output.item_index}"] if output.item_index is not None else []),
        *([f"ids {output.item_ids}"] if output.item_ids is not None else []),
        *([f"error: {output.stop_reason}"] if output.finish_reason == "error" else []),
    ]
    if facts:
        print(f"output {output.index}: {', '.join(facts)}", file=sys.stderr)
