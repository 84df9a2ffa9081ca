"""`logitry serve`: its flags, and whether the engines run here or on Ray."""

import argparse
import os

from logitry.cli.flags import add_flags, given
from logitry.server.options import ServeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "engine and server", ServeOptions)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    options = ServeOptions.checked({"api_key": os.environ.get("LOGITRY_API_KEY")} | given(arguments, ServeOptions))
    if options.uses_ray:
        from logitry.cluster import serve
    else:
        from logitry.server.run import serve
    serve(arguments.model, options)
