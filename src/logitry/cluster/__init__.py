"""Replicas on Ray, which places, restarts and balances them. Only `build_app` is public."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any

from logitry.batch.questions import Question
from logitry.batch.records import Line
from logitry.cluster.environment import prepare_for_ray
from logitry.service.options import BatchOptions, ServeOptions

__all__ = ["build_app"]


def build_app(args: Mapping[str, Any]) -> Any:
    """The Ray Serve application. `args` has `model`, which may be a list, and the options of `logitry serve`."""
    from logitry.cluster.serving import built_application

    return built_application(args)


def serve(sources: Mapping[str, str], options: ServeOptions) -> None:
    prepare_for_ray(options.ray_address)
    from logitry.cluster.serving import serve_replicas

    serve_replicas(sources, options)


def answer_on_ray(
    model: str, options: BatchOptions, question: Question | None, lines: Iterator[Line]
) -> Generator[bytes, None, None]:
    prepare_for_ray(options.ray_address)
    from logitry.cluster.jobs import answer

    return answer(model, options, question, lines)
