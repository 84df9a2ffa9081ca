"""The `logitry` command. Each subcommand imports what it needs, so that `generate` starts quickly."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from logitry.cli import batch, detect, serve, transcribe
from logitry.cli.adapters import separate_adapters
from logitry.cli.flags import add_flags, given, with_flag_name
from logitry.contract.errors import LogitryError
from logitry.contract.options import EngineOptions
from logitry.contract.params import SamplingParams
from logitry.service.options import ModelOptions

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        separate_adapters(arguments)
        arguments.run(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        return _PIPE_CLOSED
    except (LogitryError, OSError) as error:
        print(f"logitry: error: {with_flag_name(error, arguments)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


class _Version(argparse.Action):
    """argparse's own action needs the version at every start, and looking it up is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata

        print(parser.prog, metadata.version("logitry"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="logitry", description="An LLM inference engine.", allow_abbrev=False)
    parser.add_argument("--version", action=_Version, nargs=0, help="Print the version.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, usage: str, summary: str) -> argparse.ArgumentParser:
        usage = f"%(prog)s {usage} [flags]"
        added = commands.add_parser(name, usage=usage, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("model", metavar="MODEL", help="A hub name, a folder, a GGUF file, or REPO:Q4_K_M.")
        return added

    generate = command("generate", "MODEL PROMPT", "Stream the answer to one prompt.")
    generate.add_argument("prompt", metavar="PROMPT", help="The text to continue, or - for standard input.")
    generate.add_argument("--chat", action="store_true", help="Send PROMPT as a user's message.")
    shown = "An image to show before PROMPT. Implies --chat. Repeatable."
    generate.add_argument("--image", action="append", default=[], metavar="FILE", help=shown)
    add_flags(generate, "controls", SamplingParams)
    add_flags(generate, "engine", ModelOptions)
    generate.set_defaults(run=_generate)

    chat = command("chat", "MODEL", "Hold a conversation in the terminal.")
    chat.add_argument("--system", metavar="TEXT", help="A system message.")
    chat.add_argument("--reasoning-effort", metavar="LEVEL", help="For a model that thinks: none, low, medium or high.")
    add_flags(chat, "controls", SamplingParams)
    add_flags(chat, "engine", ModelOptions)
    chat.set_defaults(run=_chat)

    serve.add_arguments(command("serve", "MODEL [MODEL ...]", "Serve OpenAI's API and the playground."))

    summary = "Answer a file of OpenAI Batch lines, or each row of a table."
    batch.add_arguments(command("batch", "MODEL -i IN -o OUT", summary))

    detect.add_arguments(command("detect", "MODEL [FILE ...]", "Test texts for a watermark."))

    transcribe.add_arguments(command("transcribe", "MODEL FILE [FILE ...]", "Turn speech into text or subtitles."))

    inspect = command("inspect", "MODEL", "Say what a model is and whether it runs here, from its config alone.")
    add_flags(inspect, "engine", EngineOptions)
    inspect.set_defaults(run=_inspect)
    return parser


def _generate(arguments: argparse.Namespace) -> None:
    from logitry.cli.generate import generate

    params = SamplingParams(**given(arguments, SamplingParams))
    options = ModelOptions.checked(given(arguments, ModelOptions))
    generate(
        arguments.model, options, arguments.prompt, params, arguments.chat or bool(arguments.image), arguments.image
    )


def _chat(arguments: argparse.Namespace) -> None:
    from logitry.cli.chat import chat

    options = ModelOptions.checked(given(arguments, ModelOptions))
    chat(arguments.model, options, given(arguments, SamplingParams), arguments.system, arguments.reasoning_effort)


def _inspect(arguments: argparse.Namespace) -> None:
    from logitry.cli.inspect import inspect

    inspect(arguments.model, EngineOptions.checked(given(arguments, EngineOptions)))
