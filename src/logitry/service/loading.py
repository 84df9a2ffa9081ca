"""Loading a model together with the files of its --catalog and --adapter flags."""

import re

from logitry.api.runtime import Runtime
from logitry.contract.errors import InvalidRequest
from logitry.service.options import ModelOptions

NO_CATALOGS = "a catalog needs a model that writes text"
_ITEM_AT_FAULT = re.compile(r"(?:items|ids)\[(\d+)\]")


def load_runtime(model: str, options: ModelOptions) -> Runtime:
    files, roles = options.catalog_files(), options.catalog_roles()
    if files:
        from logitry.service.catalog_files import read_catalog  # slow to import

    # First, since a model is slow to load.
    catalogs = {name: read_catalog(name, path, roles.get(name, ()), options.encoding) for name, path in files.items()}
    runtime = Runtime(model, options)
    if files and runtime.pooling:
        runtime.close()
        raise InvalidRequest(NO_CATALOGS, "catalog")
    try:
        for name, source in options.adapter_sources().items():
            runtime.adapters.add(name, source)
    except InvalidRequest:
        runtime.close()
        raise
    for name, path in files.items():
        items, ids, tags, line_numbers = catalogs.pop(name)
        try:
            runtime.catalogs.add(name, items, ids, tags)
        except InvalidRequest as error:
            runtime.close()
            item = _ITEM_AT_FAULT.search(str(error))
            place = f", line {line_numbers[int(item[1])]}" if item else ""
            cause = _ITEM_AT_FAULT.sub("the item", str(error))
            raise InvalidRequest(f"catalog {path}{place}: {cause}", "catalog") from None
    return runtime
