"""One file for each `model_type`, whose `describe` turns a config into a Model. Being here is what registers it."""

import importlib
import pkgutil

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models.config import Config
from logitry.models.spec import Model

FAMILIES = tuple(module.name for module in pkgutil.iter_modules(__path__))


def describe(config: Config) -> Model:
    if (family := config.get("model_type")) not in FAMILIES:
        raise LogitryError(f"the architecture {family!r:.100} is not supported; these are: {', '.join(FAMILIES)}")
    try:
        return importlib.import_module(f"{__name__}.{family}").describe(config)
    except InvalidRequest as error:
        raise LogitryError(f"config.json: {error}") from None
