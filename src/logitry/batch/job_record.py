"""What a job's answers depend on, kept beside its output so that no other job adds to them."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from logitry.batch.output import beside, replacing
from logitry.batch.questions import Question
from logitry.contract.errors import LogitryError
from logitry.service.options import BatchOptions, ModelOptions

Settings = dict[str, Any]  # by their flags' names, and only those that are not at their defaults

# The others bear on speed, memory or rounding alone.
_OPTIONS = (
    *("revision", "tokenizer", "chat_template", "quantization", "kv_cache_dtype", "load_format", "generation_config"),
    *("catalog_columns", "disable_additional_properties", "separate_reasoning", "mmproj"),
)
_WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".bin")
_SAMPLES, _SAMPLE_BYTES = 256, 1024  # of each file: enough to meet a merged adapter's few matrices
_MOST_SHOWN = 200  # characters of a value, in a message


def settings_of(model: str, options: BatchOptions, question: Question) -> Settings:
    asked = {
        "prompt": question.template,
        "chat": question.is_chat or None,
        "system": question.system,
        "image_column": question.image_columns or None,
        "rank": sorted(set(question.candidates or ())) or None,
        "calibrate": question.calibrate or None,
        "max_model_len": options.max_model_len if question.pooling.get("truncate") else None,
        **question.pooling,
    }
    return model_settings(model, options, asked | dict(question.fields))


def model_settings(model: str, options: ModelOptions, asked: Settings) -> Settings:
    """Of any job that asks this of a model."""
    defaults = {field.name: field.default for field in dataclasses.fields(options)}
    given = {
        "model": model_identity(model),
        "catalog": {name: _digest(path) for name, path in options.catalog_files().items()} or None,
        **{name: value for name in _OPTIONS if (value := getattr(options, name, None)) != defaults.get(name)},
        **{name: value for name, value in asked.items() if name != "cache_salt"},
        "adapter": _adapter_digest(options.adapter_sources().get(asked.get("adapter", ""))),
        "watermark_key": _key_digest(asked.get("watermark_key")),
    }
    return dict(json.loads(json.dumps({name: value for name, value in given.items() if value is not None})))


def model_identity(model: str) -> str:
    """A path goes with a sample of its weights, since training again often fills the same folder."""
    if not (path := Path(model).expanduser()).exists():
        return model
    files = [path] if path.is_file() else sorted(path.iterdir())
    digest = hashlib.sha256()
    for weights in (file for file in files if file.suffix in _WEIGHT_SUFFIXES and file.is_file()):
        with weights.open("rb") as file:
            size = weights.stat().st_size
            for place in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, place))
    return f"{path.resolve()} with the weights {digest.hexdigest()[:16]}"


def differences(earlier: Settings, now: Settings) -> str:
    names = [name for name in earlier | now if earlier.get(name) != now.get(name)]
    return "; ".join(_difference(name, earlier.get(name), now.get(name)) for name in names)


class JobRecord:
    def __init__(self, output: Path, settings: Settings) -> None:
        self._output, self._settings = output, settings
        self._path = beside(output, "job")

    def check(self) -> None:
        """An output that has no record is taken for this job's."""
        if not self._path.exists():
            return
        try:
            earlier = dict(json.loads(self._path.read_bytes())["settings"])
        except (ValueError, TypeError, KeyError):
            advice = f"delete it to go on with {self._output} all the same, or give --overwrite"
            raise LogitryError(f"{self._path} is not the record of a table job: {advice}") from None
        if changed := differences(earlier, self._settings):
            raise LogitryError(
                f"{self._output} has another job's answers: {changed}. Choose another output, "
                "give --overwrite to start afresh, or give --retry-failed to ask only the rows that failed"
            )

    def write(self) -> None:
        with replacing(self._path) as unfinished:
            unfinished.write_text(json.dumps({"settings": self._settings}, indent=2) + "\n")


def _digest(path: Path) -> str | None:
    """A catalogue that cannot be read gets its message when it is loaded."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _adapter_digest(source: str | None) -> str | None:
    """By its content. A hub name stands for itself."""
    if source is None or not (path := Path(source).expanduser()).exists():
        return source
    files = [path] if path.is_file() else sorted([*path.glob("adapter_*"), *path.glob("*.gguf")])
    return " ".join(filter(None, map(_digest, files)))


def _key_digest(key: str | None) -> str | None:
    """Slow, so that it is no quicker way to guess the key than the answers themselves."""
    return key and "scrypt:" + hashlib.scrypt(key.encode(), salt=b"logitry job", n=2**14, r=8, p=1, dklen=8).hex()


def _difference(name: str, earlier: Any, now: Any) -> str:
    flag = "the model" if name == "model" else "--" + name.replace("_", "-")
    return f"{flag} was {_shown(earlier)}, and is now {_shown(now)}"


def _shown(value: Any) -> str:
    if value is None:
        return "left out"
    text = json.dumps(value, ensure_ascii=False).replace("\\\\", "\\")  # as it was typed
    return text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}..."
