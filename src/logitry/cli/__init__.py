"""The `logitry` command. Each subcommand imports what it needs, so that `generate` starts quickly."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from logitry.cli.flags import add_flags, given, with_flag_name
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.contract.options import EngineOptions
from logitry.contract.params import SamplingParams
from logitry.server.options import BatchOptions, ModelOptions, ServeOptions

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="logitry", description="An LLM inference engine.", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, usage: str, summary: str) -> argparse.ArgumentParser:
        usage = f"%(prog)s {usage} [flags]"
        added = commands.add_parser(name, usage=usage, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("model", metavar="MODEL", help="A hub name, a folder, a GGUF file, or REPO:Q4_K_M.")
        return added

    generate = command("generate", "MODEL PROMPT", "Stream the answer to one prompt.")
    generate.add_argument("prompt", metavar="PROMPT", help="The text to continue.")
    generate.add_argument("--chat", action="store_true", help="Send PROMPT as a user's message.")
    add_flags(generate, "controls", SamplingParams)
    add_flags(generate, "engine", ModelOptions)
    generate.set_defaults(run=_generate)

    serve = command("serve", "MODEL", "Serve OpenAI's API and the playground.")
    add_flags(serve, "engine and server", ServeOptions)
    serve.set_defaults(run=_serve)

    batch = command("batch", "MODEL -i IN -o OUT", "Answer a file of OpenAI Batch lines, or each row of a table.")
    batch.add_argument("-i", "--input", required=True, type=Path, metavar="IN", help="The requests, or a table.")
    batch.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="Resumed if it exists.")
    tables = batch.add_argument_group("tables (CSV, TSV, JSONL or Parquet)")
    tables.add_argument("--prompt", metavar="TEMPLATE", help="Each row's prompt, in which {name} is a column.")
    tables.add_argument("--chat", action="store_true", default=None, help="Send the prompt as a user's message.")
    tables.add_argument("--system", metavar="TEXT", help="A system message before it. Implies --chat.")
    tables.add_argument("--rank", action="extend", nargs="+", metavar="TEXT", help="Answer with the best of these.")
    add_flags(batch, "controls for a table's rows", SamplingParams, without=BatchOptions)
    add_flags(batch, "engine", BatchOptions)
    batch.set_defaults(run=_batch)

    inspect = command("inspect", "MODEL", "Say what a model is and whether it runs here, from its config alone.")
    add_flags(inspect, "engine", EngineOptions)
    inspect.set_defaults(run=_inspect)
    return parser


def _generate(arguments: argparse.Namespace) -> None:
    from logitry.cli.generate import generate

    params = SamplingParams(**given(arguments, SamplingParams))
    options = ModelOptions.checked(given(arguments, ModelOptions))
    generate(arguments.model, options, arguments.prompt, params, arguments.chat)


def _serve(arguments: argparse.Namespace) -> None:
    options = ServeOptions.checked({"api_key": os.environ.get("LOGITRY_API_KEY")} | given(arguments, ServeOptions))
    if options.uses_ray:
        from logitry.cluster import serve as serve_on_ray

        serve_on_ray(arguments.model, options)
    else:
        from logitry.server.run import serve

        serve(arguments.model, options)


def _batch(arguments: argparse.Namespace) -> None:
    from logitry.batch.job import run_job
    from logitry.batch.questions import Question
    from logitry.batch.table_job import run_table_job
    from logitry.batch.worker import answer_here

    options = BatchOptions.checked(engine := given(arguments, BatchOptions))
    fields = {name: value for name, value in given(arguments, SamplingParams).items() if name not in engine}
    answer = answer_here
    if options.uses_ray:
        from logitry.cluster import answer_on_ray as answer
    if arguments.prompt is None:
        for name in [*filter(vars(arguments).get, ("chat", "system", "rank")), *fields]:
            raise InvalidRequest("it is for a table, and needs --prompt; a Batch line has its own fields", name)
        run_job(arguments.input, arguments.output, partial(answer, arguments.model, options, None))
    else:
        question = Question.checked(arguments.prompt, bool(arguments.chat), arguments.system, arguments.rank, fields)
        run_table_job(arguments.input, arguments.output, question, partial(answer, arguments.model, options, question))


def _inspect(arguments: argparse.Namespace) -> None:
    from logitry.cli.inspect import inspect

    inspect(arguments.model, EngineOptions.checked(given(arguments, EngineOptions)))
