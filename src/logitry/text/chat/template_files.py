"""Where the source of a chat template is kept."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models.files.hub import read_json

_JINJA_TAG = re.compile(r"\{[{%]")


def stored_templates(folder: Path, tokenizer_settings: Mapping[str, Any]) -> dict[str, str]:
    """A model's templates by name. Jinja files come first, then tokenizer_config.json, then chat_template.json."""
    files = {"default": folder / "chat_template.jinja"}
    files |= {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    sources = {name: _read(path) for name, path in files.items() if path.exists()}
    if "default" in sources:
        return sources
    in_json = _by_name(tokenizer_settings.get("chat_template"), folder / "tokenizer_config.json")
    of_processor = folder / "chat_template.json"
    return (in_json or _by_name(read_json(of_processor).get("chat_template"), of_processor)) | sources


def given_template(given: str) -> str:
    if os.path.isfile(path := os.path.expanduser(checks.text("chat_template", given))):
        return _read(Path(path))
    if not _JINJA_TAG.search(given):
        raise checks.refusal("chat_template", "a Jinja template or the path of one", given)
    return given


def _by_name(stored: Any, path: Path) -> dict[str, str]:
    if stored is None or isinstance(stored, str):
        return {"default": stored} if stored else {}
    named = stored
    if isinstance(stored, list) and all(isinstance(entry, dict) and "name" in entry for entry in stored):
        named = {str(entry["name"]): entry.get("template") for entry in stored}
    if not isinstance(named, dict) or not all(isinstance(source, str) for source in named.values()):
        expected = 'a string or a list of {"name": "...", "template": "..."}'
        raise LogitryError(f"the chat_template in {path} must be {expected}, not {stored!r:.80}")
    return named


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InvalidRequest(f"cannot read the chat_template in {path}: {error}", "chat_template") from None
