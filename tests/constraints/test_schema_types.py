"""Python types and formats: whatever their grammars let through, pydantic and jsonschema take."""

import copy
import dataclasses
import datetime
import enum
import ipaddress
import json
import pickle
import random
import re
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import jsonschema
import pydantic
import pytest
from pydantic import BaseModel, Field, TypeAdapter
from typing_extensions import TypedDict

from logitry import SamplingParams
from tests.constraints.schema_walks import Language, validator
from tests.refusals import refused


class Order(BaseModel):
    customer: str = Field(max_length=3)
    city: Literal["Oslo"] | None = None
    paid: bool = False


class Loose(BaseModel, extra="allow"):
    note: int | None = None


@dataclasses.dataclass
class Point:
    x: Literal[1, 2]
    y: bool | None = None


class Row(TypedDict, total=False):
    id: int


class Pair(NamedTuple):
    left: int
    right: str


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Leaf(BaseModel):
    op: Literal["leaf"] = "leaf"


class Minus(BaseModel):
    op: Literal["minus"] = "minus"
    of: Annotated["Leaf | Minus", Field(discriminator="op")]


# Each with a value that must be admitted.
TYPES = [
    (list[Order], [{"customer": "Ana", "city": None}]),
    (Loose, {"note": None, "more": 1}),
    (Point, {"x": 1, "y": True}),
    (Row, {"id": 3}),
    (Pair, [1, "a"]),
    (Minus, {"of": {"op": "minus", "of": {"op": "leaf"}}}),
    (TypeAdapter(int | None), None),
    (set[int], [3, 1, 2]),
    (frozenset[Colour], ["blue", "red"]),
    (dict[Colour, int], {"blue": 1, "red": 2}),
    (dict[Level, bool], {"2": True}),
    (dict[int, float], {"-4": 0.5}),
    (dict[uuid.UUID, None], {str(uuid.UUID(int=7)): None}),
    (dict[Annotated[str, Field(pattern="^a")], int], {"ab": 1}),
    (Path, "/tmp/a b"),
    (bytes, "é"),
    (pydantic.SecretStr, "secret"),
    (pydantic.Base64Bytes, "aGk="),
    (pydantic.Base64UrlBytes, "aGk_"),
    (pydantic.UUID4, "f47ac10b-58cc-4372-a567-0e02b2c3d479"),
    (pydantic.UUID1, "f47ac10b-58cc-1372-a567-0e02b2c3d479"),
    (Decimal, "-1.25"),
    (Annotated[Decimal, Field(gt=0)], 1.25),
    (Annotated[Decimal, Field(max_digits=4, decimal_places=2)], "12.25"),
    (Annotated[Decimal, Field(max_digits=3)], "1.25"),
    (Annotated[Decimal, Field(ge=0, max_digits=4, decimal_places=2)], 12.25),
    (Fraction, "1/3"),
    (datetime.date, "2000-02-29"),
    (datetime.time, "23:59:59.5+05:30"),
    (datetime.datetime, "2024-12-31T23:59:59Z"),
    (pydantic.NaiveDatetime, "2024-12-31T23:59:59"),
    (datetime.timedelta, "P1Y3DT4H30S"),
    (ipaddress.IPv4Address, "192.168.0.255"),
    (ipaddress.IPv6Address, "fe80::1:2"),
    (ipaddress.IPv4Network, "10.1.0.0/16"),
    (ipaddress.IPv6Network, "2001:db8::/32"),
    (pydantic.IPvAnyInterface, "10.1.2.3/20"),
    (pydantic.AnyUrl, "mailto:ana@example.com"),
    (pydantic.HttpUrl, "https://user@a-b.example.com:8080/x/y%20z?q=1#top"),
    (pydantic.FileUrl, "file:///etc/hosts"),
    (pydantic.PostgresDsn, "postgresql://db.example.com:5432/shop"),
    (re.Pattern, r"^(?:[a-z0-9_]+\.)*\d{1,3}$"),
]


@pytest.mark.parametrize(("kind", "value"), TYPES, ids=lambda each: str(each)[:40])
def test_pydantic_takes_every_output_of_a_type(kind, value):
    language, adapter = Language(kind), kind if isinstance(kind, TypeAdapter) else TypeAdapter(kind)
    assert value in language
    texts = language.texts(random.Random(0), 25)
    assert len(texts) > 5
    for text in texts:
        adapter.validate_json(text)


@pytest.mark.parametrize("name", sorted(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers))
def test_jsonschema_takes_every_output_of_a_format(name):
    schema = {"type": "string", "format": name}
    texts = Language(schema).texts(random.Random(0), 25)
    assert len(texts) > 5 and [text for text in texts if not validator(schema).is_valid(json.loads(text))] == []


def test_the_dates_are_those_of_the_calendar():
    def is_date(*parts):
        try:
            return bool(datetime.date(*parts))
        except ValueError:
            return False

    dates = [(year, 2, 29) for year in (*range(0, 10_000, 100), *range(1990, 2030), 4, 9996)]
    dates += [(year, month, day) for year in (0, 1, 2023) for month in range(14) for day in (0, 1, 28, 29, 30, 31, 32)]
    language = Language(datetime.date)
    assert [date for date in dates if ("{:04}-{:02}-{:02}".format(*date) in language) != is_date(*date)] == []
    assert "2016-12-31T23:59:60Z" not in Language(datetime.datetime)


def test_a_type_has_its_own_keys_and_writes_those_that_may_be_null():
    values = [{"customer": "Ana", "city": None}, {"customer": "Ana"}, {"customer": "Ana", "city": None, "order": 3}]
    assert [value in Language(Order) for value in values] == [True, False, False]
    assert [value in Language(Order.model_json_schema()) for value in values] == [True, False, False]
    assert all(value in Language(Order.model_json_schema(), disable_additional_properties=False) for value in values)
    assert {"any": 1} not in Language(pydantic.create_model("Empty"))


@pytest.mark.parametrize("search", [{"n": 3, "seed": 1}, {"beam_width": 3, "n": 3}])
def test_an_output_has_its_value(micro_llm, search):
    params = dataclasses.replace(SamplingParams(guided_json=Point), max_tokens=40, **search)
    for each in (params, copy.deepcopy(params), pickle.loads(pickle.dumps(params))):
        for output in micro_llm.generate("a", each)[0].outputs:
            assert output.parsed == Point(**json.loads(output.text)) == pickle.loads(pickle.dumps(output)).parsed
            assert json.dumps(dataclasses.asdict(output))


@pytest.mark.parametrize("schema", [{"const": {"a": [1, "é"]}}, '{"const": {"a": [1, "é"]}}'])
def test_a_plain_schema_gives_plain_values(micro_llm, schema):
    [output] = micro_llm.generate("a", SamplingParams(guided_json=schema, max_tokens=40))[0].outputs
    assert output.parsed == {"a": [1, "é"]} == pickle.loads(pickle.dumps(output)).parsed


def test_other_outputs_have_no_value(micro_llm):
    def never(value):
        raise ValueError

    rejected = Annotated[bool, pydantic.AfterValidator(never)]
    for kind, most, reason in [(Point, 2, "length"), ({"const": [1, 2, 3]}, 2, "length"), (rejected, 9, "stop")]:
        params = pickle.loads(pickle.dumps(given := SamplingParams(guided_json=kind, max_tokens=most)))
        for result in micro_llm.generate(["a", "a"], [params, given]):
            assert (result.outputs[0].finish_reason, result.outputs[0].parsed) == (reason, None)


def test_a_type_with_no_schema_is_named():
    class Opaque:
        pass

    with refused("guided_json", "Opaque"):
        SamplingParams(guided_json=list[Opaque])
