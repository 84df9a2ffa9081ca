"""The images of one conversation, from the parts that name them to the crops of its prompt."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from logitry.api.sight import Sight
from logitry.contract import checks, limits
from logitry.contract.deadlines import check_wanted
from logitry.contract.errors import InvalidRequest, unknown_name
from logitry.contract.images import ImagePrompt, PlacedCrop
from logitry.media.allowance import current_allowance
from logitry.media.images import Picture, naming_faults
from logitry.media.tiling.tiler import Tiling
from logitry.media.urls import UrlReader, from_base64, is_url
from logitry.text.chat.images import TAG, ImageMarkup, image_tag

IMAGE_KINDS = ("image", "image_url")
_DETAILS = ("auto", "low", "high", "original")
_SOURCE_KEYS = ("image", "url", "path")  # transformers'
_HINTS = ("cache_control", "prompt_cache_breakpoint", "uuid")  # for caches, which go by the image's own bytes


class Gallery:
    """Each image is given a tag, which stands for it in any text until that becomes a `prompt`."""

    def __init__(self, sight: Sight | str, domains: Sequence[str], opens_paths: bool) -> None:
        """`opens_paths` is whether a string may be one. It must not where a client wrote the string."""
        self._sight, self._urls, self._opens_paths = sight, UrlReader(domains), opens_paths
        self._allowance = current_allowance()
        self._tagged: dict[str, tuple[Picture, Tiling]] = {}

    @property
    def markup(self) -> ImageMarkup | None:
        return self._sight.markup if isinstance(self._sight, Sight) else None

    def add_url(self, where: str, url: Any, detail: Any = None) -> str:
        """`where` is the image's place in the request."""
        return self._add(where, lambda: self._urls.read(checks.text("its URL", url)), detail)

    def add_base64(self, where: str, data: Any) -> str:
        return self._add(where, lambda: from_base64(checks.text("its data", data)), None)

    def tagged(self, messages: Any) -> Any:
        """In the shape of chat completions. All but their images is checked when they are rendered."""
        if isinstance(messages, str):
            return messages
        listed = checks.listed("messages", messages)
        for place, message in enumerate(listed):
            if isinstance(message, Mapping) and isinstance(parts := message.get("content"), list | tuple):
                content = [self._part(f"messages[{place}].content[{n}]", part) for n, part in enumerate(parts)]
                listed[place] = {**message, "content": content}
        return listed

    def user_message(self, text: str, images: Sequence[tuple[str, str]]) -> dict[str, Any]:
        """The images come before the text."""
        parts = (self._part(where, {"type": "image", "image": it if is_url(it) else Path(it)}) for where, it in images)
        return {"role": "user", "content": [*parts, {"type": "text", "text": text}] if images else text}

    def spelled(self, text: str) -> str:
        """With each image as its tokens. That needs no more than its header."""
        return TAG.sub(lambda tag: self._tagged[tag[0]][1].text, text) if self._tagged else text

    def prompt(self, text: str, tokens: Sequence[int]) -> ImagePrompt | list[int]:
        """`tokens` are those of the text as it is `spelled`."""
        if not (tags := TAG.findall(text)):
            return list(tokens)
        sight, shown = require_sight(self._sight), [self._tagged[tag] for tag in tags]
        crops = [crop for picture, tiling in shown for crop in sight.crops(picture, tiling.cutouts)]
        places = np.flatnonzero(np.array(tokens[:-1]) == sight.token)
        bounds = np.cumsum([0, *(crop.tokens for crop in crops)])
        if len(places) != bounds[-1]:
            cause = f"the prompt has {len(places)} image tokens before its last, and its images need {bounds[-1]}"
            raise InvalidRequest(cause, "messages")
        return ImagePrompt(tuple(tokens), tuple(map(PlacedCrop, places[bounds[:-1]].tolist(), crops)))

    def add_part(self, where: str, part: Mapping[str, Any]) -> str:
        """From one of IMAGE_KINDS, or the Responses API's input_image."""
        keys = _SOURCE_KEYS if part["type"] == "image" else ("image_url",)
        given = _without_nulls(where, part, ("type", *keys, "detail", *_HINTS))
        if len(sources := [given[key] for key in keys if key in given]) != 1:
            raise InvalidRequest(f"{where} must have one image, under the key {keys[0]!r}", _field(where))
        [source], detail = sources, given.get("detail")
        if part["type"] != "image":
            if isinstance(source, Mapping):
                inner = _without_nulls(f"{where}.image_url", source, ("url", "detail"))
                source, detail = inner.get("url"), inner.get("detail", detail)
        elif not isinstance(source, str):
            return self._add(where, lambda: source, detail)
        elif self._opens_paths and not is_url(source):
            return self._add(where, lambda: Path(source), detail)
        return self.add_url(where, source, detail)

    def _part(self, where: str, part: Any) -> Any:
        is_new = isinstance(part, Mapping) and part.get("type") in IMAGE_KINDS
        return {"type": "image", "text": self.add_part(where, part)} if is_new else part

    def _add(self, where: str, source: Callable[[], Any], detail: Any) -> str:
        check_wanted()
        with naming_faults(where, _field(where)):
            sight = require_sight(self._sight)
            self._allowance.images -= 1
            if self._allowance.images < 0:
                raise InvalidRequest(f"the request is over the limit of {limits.MAX_IMAGES} images")
            is_low_detail = checks.one_of("detail", "auto" if detail is None else detail, _DETAILS) == "low"
            given = source()
        picture, tag = Picture(given, where, _field(where)), image_tag(len(self._tagged))
        self._tagged[tag] = picture, sight.tiling(picture, is_low_detail)
        return tag


def require_sight(sight: Sight | str, param: str | None = None) -> Sight:
    if isinstance(sight, str):
        raise InvalidRequest(f"this model takes no images: {sight}", param)
    return sight


def _field(where: str) -> str:
    return re.split(r"[.[]", where)[0]


def _without_nulls(where: str, given: Mapping[str, Any], known: Sequence[str]) -> dict[str, Any]:
    kept = {key: value for key, value in given.items() if value is not None}
    for key in kept.keys() - known:
        raise unknown_name("field", str(key), known, f"{where}.")
    return kept
