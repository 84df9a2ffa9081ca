"""Finding a model's files, in a folder or on the hub."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from logitry.contract.errors import InvalidRequest, LogitryError

_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
]
_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


def read_json(path: Path) -> dict[str, Any]:
    """The object in the file, or an empty one if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (ValueError, OSError) as error:
        raise LogitryError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise LogitryError(f"{path} must hold a JSON object")
    return content


def weight_files(folder: Path) -> list[Path]:
    shards = {} if (folder / _WHOLE).exists() else read_json(folder / _INDEX).get("weight_map", {})
    return [folder / name for name in sorted(set(shards.values())) or [_WHOLE]]


def is_gguf(model: str | os.PathLike[str], revision: str | None) -> bool:
    return Path(model).expanduser().is_file()


def tokenizer_folder(tokenizer: str) -> Path:
    try:
        folder = model_folder(tokenizer, None, with_weights=False)
    except LogitryError as error:
        raise InvalidRequest(str(error).replace("the model", "the tokenizer", 1), "tokenizer") from None
    if not any(folder.glob("tokenizer*")):
        raise InvalidRequest(f"the tokenizer {tokenizer!r} has no tokenizer.json", "tokenizer")
    return folder


def model_folder(model: str | os.PathLike[str], revision: str | None, with_weights: bool) -> Path:
    """A model that is already in the hub's cache is used as it is, with no network."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if not isinstance(model, str) or path.exists() or model.startswith((".", "/", "~")):
        raise LogitryError(f"the model {str(model)!r} is not a folder")

    import huggingface_hub as hub  # slow to import, and a folder needs none of it
    from huggingface_hub import errors

    with contextlib.suppress(ValueError):
        config = hub.try_to_load_from_cache(model, "config.json", revision=revision)
        if isinstance(config, str) and _is_complete(Path(config).parent, with_weights):
            return Path(config).parent
    try:
        patterns = [*_SMALL_FILES, _WHOLE, _INDEX] if with_weights else _SMALL_FILES
        folder = Path(hub.snapshot_download(model, revision=revision, allow_patterns=patterns))
        if with_weights and not _is_complete(folder, with_weights):
            hub.snapshot_download(model, revision=revision, allow_patterns=[f.name for f in weight_files(folder)])
        return folder
    except errors.GatedRepoError:
        cause = "it is gated: accept its terms on the hub, then log in with `hf auth login` or set HF_TOKEN"
    except errors.RevisionNotFoundError:
        cause = f"it has no revision {revision!r}"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "it is neither a folder nor a model on the hub: check the spelling, or log in if it is private"
    except Exception as error:  # the hub's client passes on the errors of several libraries
        cause = f"the download failed, so check the name, your access to it and the network ({error})"
    raise LogitryError(f"cannot load the model {model!r}: {cause}")


def _is_complete(folder: Path, with_weights: bool) -> bool:
    needed = [folder / "tokenizer.json", folder / "tokenizer_config.json"]
    return all(path.exists() for path in needed + (weight_files(folder) if with_weights else []))
