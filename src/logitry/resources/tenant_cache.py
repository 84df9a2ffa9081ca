"""`functools.lru_cache` for results of a client's own text, where a quick answer would tell of another tenant's."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from logitry.contract.tenants import current_tenant

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def tenant_cache(size: int) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    def decorated(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        cached: Callable[..., Result] = functools.lru_cache(size)(lambda _, /, *args, **kw: function(*args, **kw))

        @functools.wraps(function)
        def for_this_tenant(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return cached(current_tenant(), *args, **kwargs)

        return for_this_tenant

    return decorated
