"""The routes under /v1/catalogs. A responder gets each as "METHOD PATH"."""

from logitry.constraints.catalogs.catalog import Catalog
from logitry.constraints.catalogs.registry import Catalogs
from logitry.contract.errors import InvalidRequest
from logitry.service.bodies import wire
from logitry.service.bodies.errors import Refusal
from logitry.service.bodies.json_fields import Fields, Json

PATH = "/v1/catalogs"
LISTING = f"GET {PATH}"
CHANGES = {"PUT": ("items", "ids", "tags"), "PATCH": ("items", "ids", "tags", "remove_ids"), "DELETE": ()}  # and fields


def is_change(route: str) -> bool:
    return method_and_name(route)[0] in CHANGES


def method_and_name(route: str) -> tuple[str, str]:
    method, _, name = route.partition(f" {PATH}/")
    return method, name


def listing(catalogs: Catalogs) -> Json:
    return {"object": "list", "data": [_card(name, catalog) for name, catalog in catalogs.all().items()]}


def change(catalogs: Catalogs, route: str, body: bytes) -> Json:
    """The same changes in the same order have the same outcomes, on which replicas rely."""
    method, name = method_and_name(route)
    if not name:
        raise InvalidRequest("the path must end with the catalog's name", "name")
    if method == "PUT":
        fields = Fields("", wire.parsed(body), CHANGES[method])
        catalogs.add(name, fields.required("items"), *map(fields.given.get, ("ids", "tags")))
    try:
        catalog = catalogs.named(name, "catalog")
    except InvalidRequest as error:
        raise Refusal(404, "catalog_not_found", str(error)) from None
    if method == "DELETE":
        catalogs.remove(name)
        return {"id": name, "object": "catalog", "deleted": True}
    if method == "PATCH":
        keys = CHANGES[method]
        catalog.update(*map(Fields("", wire.parsed(body), keys).given.get, keys), param="items")
    return _card(name, catalog)


def _card(name: str, catalog: Catalog) -> Json:
    return {"id": name, "object": "catalog", "items": len(catalog), "has_ids": catalog.has_ids}
