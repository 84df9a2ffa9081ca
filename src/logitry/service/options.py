"""What the commands take besides the engine's options."""

import codecs
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions, hosts, matching, option
from logitry.service.bodies.limits import MAX_TIMEOUT_SECONDS

_positive = partial(checks.integer, low=1)


def seconds(name: str, value: Any) -> float:
    return checks.number(name, value, 0.001, MAX_TIMEOUT_SECONDS)


def _keys(name: str, value: Any) -> tuple[str, ...]:
    """Text has a key on each line. No message repeats one."""
    keys = value
    if isinstance(value, str):
        keys = [line.strip() for line in value.removeprefix("\ufeff").splitlines() if line.strip()]
    is_listed = isinstance(keys, list | tuple) and keys
    if not is_listed or not all(isinstance(key, str) and re.fullmatch(r"[!-~]+", key) for key in keys):
        raise InvalidRequest(f"each {name} must be printable ASCII with no spaces, and not empty", name)
    return tuple(dict.fromkeys(keys))


def _encoding(name: str, value: Any) -> str:
    try:
        "".encode(checks.text(name, value))
    except LookupError:
        raise checks.refusal(name, "a text encoding, such as cp1252", value) from None
    return codecs.lookup(value).name


def _entries(name: str, value: Any) -> list[Any]:
    """Of a repeatable flag, which a Serve config may also give as one text, or as a mapping for NAME=VALUE."""
    if isinstance(value, Mapping):
        value = [f"{key}={each}" for key, each in value.items()]
    return checks.listed(name, [value] if isinstance(value, str) else value)


def _origins(name: str, value: Any) -> tuple[str, ...]:
    expected = "* or an origin such as https://example.com, with no path"
    return tuple(
        matching(r"\*|[\w+.-]+://[^/\s,]+", expected, name, origin).lower() for origin in _entries(name, value)
    )


def _by_catalog(pattern: str, expected: str, name: str, value: Any) -> tuple[str, ...]:
    entries = tuple(matching(f"[^=]+={pattern}", expected, name, entry) for entry in _entries(name, value))
    if len({entry.partition("=")[0] for entry in entries}) < len(entries):
        raise InvalidRequest(f"{name} gives one name twice", name)
    return entries


def named_source(entry: str) -> tuple[str, str]:
    """Of NAME=SOURCE, or of a source that is its own name. A path may have = in it, as in runs/lr=0.1."""
    if "=" not in entry or any(map(_exists, (entry, entry.rpartition(":")[0]))):
        return entry, entry
    name, _, source = entry.partition("=")
    return name, source


def _adapters(name: str, value: Any) -> tuple[str, ...]:
    entries = tuple(_adapter(name, entry) for entry in _entries(name, value))
    if len(dict(map(named_source, entries))) < len(entries):
        raise InvalidRequest(f"{name} gives one name twice", name)
    return entries


def _adapter(name: str, entry: Any) -> str:
    """vLLM also takes each as a JSON object."""
    if not checks.text(name, entry).startswith("{"):
        return str(entry)
    try:
        return "{name}={path}".format_map(json.loads(entry))
    except (ValueError, KeyError):
        raise checks.refusal(name, "NAME=SOURCE, or JSON with a name and a path", entry) from None


_catalogs = partial(_by_catalog, ".+", "NAME=FILE")
_ROLE = re.compile(r"(?:^|,) *(text|id|tags):")
_columns = partial(_by_catalog, "(text|id|tags):.+", "NAME=text:COLUMN,id:COLUMN,tags:COLUMN")
_word = partial(matching, r"\S(.*\S)?", "a name")


@dataclass(frozen=True, kw_only=True)
class ModelOptions(EngineOptions):
    catalog: tuple[str, ...] = option((), _catalogs, "NAME=FILE: an item a line, or a table. Repeatable.")
    catalog_columns: tuple[str, ...] = option((), _columns, "Which of a table's columns a catalogue takes.")
    lora_modules: tuple[str, ...] = option((), _adapters, "NAME=SOURCE ...: as --adapter, in vLLM's spelling.")
    encoding: str = option("utf-8", _encoding, "Of tables and catalogues, such as cp1252.")

    def adapter_sources(self) -> dict[str, str]:
        return dict(map(named_source, self.lora_modules))

    def catalog_files(self) -> dict[str, Path]:
        return {name: Path(file).expanduser() for name, file in (entry.split("=", 1) for entry in self.catalog)}

    def catalog_roles(self) -> dict[str, list[tuple[str, str]]]:
        """For each catalogue, its (role, column) pairs."""
        roles = {}
        for name, listed in (entry.split("=", 1) for entry in self.catalog_columns):
            kinds, columns = (parts := _ROLE.split(listed))[1::2], parts[2::2]
            if name not in self.catalog_files():
                raise InvalidRequest(f"catalog_columns names {name!r}, which no catalog has", "catalog_columns")
            if kinds.count("text") != 1 or kinds.count("id") > 1:
                raise InvalidRequest("catalog_columns takes one text column, and at most one id", "catalog_columns")
            roles[name] = list(zip(kinds, columns, strict=True))
        return roles


@dataclass(frozen=True, kw_only=True)
class BatchOptions(ModelOptions):
    disable_additional_properties: bool | None = option(
        None, checks.boolean, "Close schemas' objects, where a request does not say. Default: yes."
    )
    separate_reasoning: bool | None = option(
        None, checks.boolean, "Keep thinking apart, where a request does not say. Default: in chats."
    )
    replicas: int | None = option(None, _positive, "Run this many engines on Ray.")
    ray_address: str | None = option(None, _word, "The Ray cluster to use. Default: start a local one.")

    @property
    def request_defaults(self) -> dict[str, Any]:
        """The fields of SamplingParams that are set for every request that leaves them out."""
        names = ("disable_additional_properties", "separate_reasoning")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    @property
    def uses_ray(self) -> bool:
        return self.replicas is not None or self.ray_address is not None


@dataclass(frozen=True, kw_only=True)
class ServeOptions(BatchOptions):
    host: str = option("127.0.0.1", _word, "The address to listen on.")
    port: int = option(8000, partial(checks.integer, low=0, high=65535), "The port, or 0 for any free one.")
    api_key: tuple[str, ...] = option((), _keys, "The keys that clients may send.")
    allowed_hosts: tuple[str, ...] = option((), hosts, "Names that the server answers to, besides loopback's.")
    allowed_origins: tuple[str, ...] = option((), _origins, "Origins whose pages may call the server. Repeatable.")
    served_model_name: str | None = option(None, _word, "The first model's name in requests. Default: MODEL.")
    max_waiting_requests: int = option(4096, _positive, "Most prompts in an engine's queue before it answers 429.")
    request_timeout: float | None = option(None, seconds, "Seconds after which a request ends with what it has.")
    drain_timeout: float = option(120.0, seconds, "Seconds that the requests under way get after a signal.")
    allow_catalog_updates: bool = option(False, checks.boolean, "Let clients add, change and remove catalogues.")
    watermark_key: str | None = option(
        None, checks.secret, "Watermark every request that draws. Default: $LOGITRY_WATERMARK_KEY, or none."
    )

    @property
    def request_defaults(self) -> dict[str, Any]:
        return super().request_defaults | ({"watermark_key": self.watermark_key} if self.watermark_key else {})

    def named_models(self, listed: Sequence[str]) -> dict[str, str]:
        """Each MODEL or NAME=MODEL, by its name in requests."""
        sources: dict[str, str] = {}
        for entry in listed:
            name, source = named_source(entry)
            if not (name.strip() and source):
                raise checks.refusal("model", "MODEL or NAME=MODEL", entry)
            if self.served_model_name and not sources:
                if source != entry:
                    raise InvalidRequest(f"the first model is already named {name!r}", "served_model_name")
                name = self.served_model_name
            if name in sources:
                raise InvalidRequest(f"two models are named {name!r}: give one another name, as NAME=MODEL", "model")
            sources[name] = source
        for name in sources.keys() & self.adapter_sources().keys():
            raise InvalidRequest(f"a model and an adapter are both named {name!r}", "lora_modules")
        return sources


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))
