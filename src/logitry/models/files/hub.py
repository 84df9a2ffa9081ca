"""Finding a model's files, in a folder or on the hub."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models.files.pickles import require_torch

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
_VOCABULARY_FILES = ["vocab.json", "merges.txt", "source.spm", "target.spm", "spiece.model", "sentencepiece.bpe.model"]
_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLE, _PICKLE_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"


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
    first = next((name for name in (_WHOLE, _INDEX, _PICKLE, _PICKLE_INDEX) if (folder / name).exists()), _WHOLE)
    if first.endswith(".json"):
        return [
            folder / name for name in sorted(set(read_json(folder / first).get("weight_map", {}).values())) or [_WHOLE]
        ]
    return [folder / first]


def is_gguf(model: str | os.PathLike[str], revision: str | None) -> bool:
    """A file, a name with a tag, or a folder or repository whose only weights are GGUF files."""
    place, tag = split_tag(model)
    if (path := Path(place).expanduser()).is_dir() and tag is None:
        return _holds_only_gguf([file.name for file in path.glob("model.safetensors*")] + gguf_names_in(path))
    if tag is not None or is_local(place):
        return tag is not None or path.is_file() or path.suffix.lower() == ".gguf"
    snapshot = cached_snapshot(str(place), revision)
    if snapshot and (gguf_names_in(snapshot) or _is_complete(snapshot, with_weights=False)):
        return is_gguf(snapshot, None)
    import huggingface_hub as hub

    with contextlib.suppress(LogitryError), hub_errors(str(place), revision):  # what follows will say what is wrong
        return _holds_only_gguf(
            [file.rfilename for file in hub.model_info(str(place), revision=revision).siblings or ()]
        )
    return False


def split_tag(model: str | os.PathLike[str]) -> tuple[str | os.PathLike[str], str | None]:
    """`owner/repo:Q4_K_M` or `folder:Q4_K_M`, unless the colon is a part of a path."""
    if not isinstance(model, str) or Path(model).expanduser().exists():
        return model, None
    place, _, tag = model.rpartition(":")
    return (place, tag) if place and (Path(place).expanduser().is_dir() or not is_local(place)) else (model, None)


def is_local(model: str | os.PathLike[str]) -> bool:
    """Whether it cannot be a name on the hub."""
    if not isinstance(model, str) or model.startswith((".", "/", "~")) or Path(model).exists():
        return True
    return model.lower().endswith(".gguf") and (model.count("/") != 1 or Path(model).parent.is_dir())


def gguf_names_in(folder: Path) -> list[str]:
    """A repository may keep each quantisation in a folder of its own."""
    paths = (path for pattern in ("*.*", "*/*.*") for path in folder.glob(pattern))
    return [path.relative_to(folder).as_posix() for path in paths if path.suffix.lower() == ".gguf" and path.is_file()]


def _holds_only_gguf(names: list[str]) -> bool:
    return not {_WHOLE, _INDEX}.intersection(names) and any(name.lower().endswith(".gguf") for name in names)


def cached_snapshot(repository: str, revision: str | None) -> Path | None:
    """The folder with whatever has been downloaded of it."""
    from huggingface_hub import constants

    root, name = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}"), revision or "main"
    reference = root / "refs" / name
    snapshot = root / "snapshots" / (reference.read_text() if reference.is_file() else name)
    return snapshot if snapshot.is_dir() else None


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
    if is_local(model):
        raise LogitryError(f"the model {str(model)!r} is not a folder")
    name = str(model)
    snapshot = cached_snapshot(name, revision)
    if snapshot and (snapshot / "config.json").exists() and _is_complete(snapshot, with_weights):
        return snapshot

    import huggingface_hub as hub  # slow to import, and a folder needs none of it

    with hub_errors(name, revision):
        patterns = [*_SMALL_FILES, _WHOLE, _INDEX] if with_weights else _SMALL_FILES
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
        if not (folder / "tokenizer.json").exists():
            hub.snapshot_download(name, revision=revision, allow_patterns=_VOCABULARY_FILES)
        if with_weights and not any((folder / file).exists() for file in (_WHOLE, _INDEX)):
            require_torch(name)
            hub.snapshot_download(name, revision=revision, allow_patterns=[_PICKLE, _PICKLE_INDEX])
        if with_weights and not _is_complete(folder, with_weights):
            hub.snapshot_download(name, revision=revision, allow_patterns=[f.name for f in weight_files(folder)])
        return folder


@contextlib.contextmanager
def hub_errors(model: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
        return
    except LogitryError:
        raise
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
    needed = [folder / "tokenizer_config.json", *(weight_files(folder) if with_weights else [])]
    vocabularies = "tokenizer.json", "target.spm", "spiece.model", "sentencepiece.bpe.model"
    return all(path.exists() for path in needed) and any((folder / name).exists() for name in vocabularies)
