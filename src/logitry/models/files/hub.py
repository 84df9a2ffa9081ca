"""Finding a model's files, in a folder or on the hub."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models.files.pickles import require_torch
from logitry.models.files.repository import MISSPELT, Repository

Content = TypeVar("Content")

MODULES = "modules.json"  # of sentence-transformers
ADAPTER_CONFIG = "adapter_config.json"  # of PEFT
MODELOPT_CONFIG = "hf_quant_config.json"  # of NVIDIA's quantiser
DECISION_FILES = ("decision.json", "decision_template.jinja", "decision_config.json", "judge_config.json")
_USUAL_SETTINGS = ["generation_config.json", "tokenizer_config.json"]  # most models have these
_SMALL_FILES = [
    *("config.json", *_USUAL_SETTINGS, "tokenizer.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja", MODULES),
    *(*DECISION_FILES, ADAPTER_CONFIG, MODELOPT_CONFIG),
]
_VOCABULARY_FILES = [
    *("vocab.json", "merges.txt", "vocab.txt"),
    *("source.spm", "target.spm", "spiece.model", "sentencepiece.bpe.model"),
]
_SAFETENSORS = ["model.safetensors", "model.safetensors.index.json"]
_WEIGHTS = [*_SAFETENSORS, "pytorch_model.bin", "pytorch_model.bin.index.json"]  # the first that exists is read
_IF_GGUF = "For a GGUF file on a hub that lists nothing, give its name, as in owner/repo:FILE.gguf"


def read_json(path: Path) -> dict[str, Any]:
    """The object in the file, or an empty one if there is no such file."""
    return _read_json(path, dict, "object")


def read_json_list(path: Path) -> list[Any]:
    return _read_json(path, list, "list")


def _read_json(path: Path, kind: type[Content], called: str) -> Content:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return kind()
    except (ValueError, OSError) as error:
        raise LogitryError(f"cannot read {path}: {error}") from None
    if not isinstance(content, kind):
        raise LogitryError(f"{path} must hold a JSON {called}")
    return content


def weight_files(folder: Path) -> list[Path]:
    return [folder / name for name in _weight_names(folder)]


def _weight_names(folder: Path) -> list[str]:
    first = next((name for name in _WEIGHTS if (folder / name).exists()), _WEIGHTS[0])
    if first.endswith(".json"):
        return sorted(set(read_json(folder / first).get("weight_map", {}).values())) or _WEIGHTS[:1]
    return [first]


def is_gguf(model: str | os.PathLike[str], revision: str | None) -> bool:
    """A file, a name with a tag, or a folder or repository whose only weights are GGUF files."""
    place, tag = split_tag(model)
    if (path := Path(place).expanduser()).is_dir() and tag is None:
        return _holds_only_gguf([file.name for file in path.glob("model.safetensors*")] + gguf_names_in(path))
    if tag is not None or is_local(place):
        return tag is not None or path.is_file() or path.suffix.lower() == ".gguf"
    repository = Repository(str(place), revision)
    if any((repository.folder / name).exists() for name in _SAFETENSORS):
        return False
    if set(repository.present(["config.json", *_SAFETENSORS])).intersection(_SAFETENSORS):
        return False
    if repository.listing is None:
        repository.list_files()
    if repository.failure and not repository.folder.is_dir():
        raise repository.refusal(repository.failure)
    return _holds_only_gguf(repository.listing or gguf_names_in(repository.folder))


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
    return set(_SAFETENSORS).isdisjoint(names) and any(name.lower().endswith(".gguf") for name in names)


def tokenizer_folder(tokenizer: str) -> Path:
    try:
        folder = model_folder(tokenizer, None, with_weights=False)
    except LogitryError as error:
        raise InvalidRequest(str(error).replace("the model", "the tokenizer", 1), "tokenizer") from None
    if not any(folder.glob("tokenizer*")):
        raise InvalidRequest(f"the tokenizer {tokenizer!r} has no tokenizer.json", "tokenizer")
    return folder


def model_folder(model: str | os.PathLike[str], revision: str | None, with_weights: bool) -> Path:
    """A model that has been downloaded is used as it is, with no network."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if is_local(model):
        raise LogitryError(f"the model {str(model)!r} is not a folder")
    repository = Repository(str(model), revision)
    _fetch_small_files(repository)
    if with_weights:
        _fetch_weights(repository)
    return repository.folder


def fetch_weight_files(model: str | os.PathLike[str], folder: Path) -> list[Path]:
    """Those that go with the config in the folder that `model_folder` gave."""
    if not Path(model).expanduser().is_dir():
        _fetch_weights(Repository(str(model), folder.name))
    return weight_files(folder)


def has_weights(model: str | os.PathLike[str], folder: Path) -> bool:
    if any((folder / name).exists() for name in _WEIGHTS):
        return True
    return not Path(model).expanduser().is_dir() and bool(Repository(str(model), folder.name).present(_WEIGHTS))


def fetch_more(model: str | os.PathLike[str], folder: Path, names: Sequence[str], rare: Sequence[str] = ()) -> None:
    """Those of the files that exist. Where the hub cannot say, only the `rare` ones are taken to be absent."""
    if not Path(model).expanduser().is_dir():
        repository = Repository(str(model), folder.name)
        found = repository.present([*names, *rare])
        if repository.failure and repository.unknown(names):
            raise repository.refusal(repository.failure)
        repository.download(found)


def fetch_module_weights(model: str | os.PathLike[str], folder: Path, path: str) -> Path:
    """The weight file in one of the model's folders."""
    safe, pickled = (f"{path}/{name}" for name in _WEIGHTS[::2])
    fetch_more(model, folder, [], rare=[safe])
    if not (folder / safe).exists():
        fetch_more(model, folder, [pickled])
    return folder / (pickled if (folder / pickled).exists() and not (folder / safe).exists() else safe)


def _fetch_small_files(repository: Repository) -> None:
    names = repository.present(_SMALL_FILES)
    if names and "tokenizer.json" not in names:
        names += repository.present(_VOCABULARY_FILES)
    if repository.failure and "config.json" not in names and "tokenizer.json" not in names:
        raise repository.refusal(repository.failure)
    if not names:
        revision = f", or it has no revision {repository.revision!r}" if repository.revision else ""
        raise repository.refusal(f"{MISSPELT}{revision}. {_IF_GGUF}")
    repository.download(names)
    if unknown := repository.unknown(_USUAL_SETTINGS):
        logging.getLogger("logitry").warning(
            "The hub does not say whether %s has %s, which is not downloaded. The model loads without.",
            repository.name,
            " or ".join(unknown),
        )


def _fetch_weights(repository: Repository) -> None:
    if all(path.suffix == ".safetensors" and path.exists() for path in weight_files(repository.folder)):
        return
    if not (found := repository.present(_WEIGHTS)):
        raise repository.refusal(repository.failure or f"it has no model.safetensors. {_IF_GGUF}")
    if found[0] not in _SAFETENSORS:
        require_torch(repository.name)
    repository.download(found[:1])
    repository.download(_weight_names(repository.folder))
