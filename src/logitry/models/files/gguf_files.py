"""A GGUF file, here or on the hub. One on the hub is downloaded only once its header has been accepted."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from logitry.contract.errors import LogitryError
from logitry.models.files.gguf_header import GgufEntry, GgufHeader, Truncated, read_header
from logitry.models.files.gguf_names import all_parts, chosen_parts, chosen_projector, matching
from logitry.models.files.hub import gguf_names_in, is_local, split_tag
from logitry.models.files.mapping import MappedFile
from logitry.models.files.repository import Repository
from logitry.resources import disk_cache

_FIRST_READ = 1 << 22  # bytes; most headers are up to twice this


@dataclass(frozen=True)
class GgufFile:
    """A whole file, or the parts of a split one."""

    label: str
    headers: list[GgufHeader]
    download: Callable[[], list[MappedFile]]
    home: Path | Repository  # the folder that was named, or else its own
    name: str  # of its first part, there

    @property
    def entries(self) -> dict[str, GgufEntry]:
        return {name: entry for header in self.headers for name, entry in header.entries.items()}

    def fetch(self) -> dict[str, tuple[MappedFile, GgufEntry]]:
        parts = zip(self.download(), self.headers, strict=True)
        return {name: (file, entry) for file, header in parts for name, entry in header.entries.items()}


def find_gguf(model: str | os.PathLike[str], revision: str | None) -> GgufFile:
    place, tag = split_tag(model)
    if (path := Path(place).expanduser()).is_dir():
        file = _in_folder(str(path), path, tag)
    elif is_local(place):
        file = _opened(path.parent, all_parts(path.name))
    else:
        file = _on_the_hub(Repository(str(place), revision), tag)
    if (count := file.headers[0].metadata.get("split.count") or 1) != len(file.headers):
        cause = f"{file.label} is one of {count} parts, and the others cannot be found"
        raise LogitryError(f"{cause}: their names must end as in -00001-of-{count:05}.gguf")
    return file


def find_projector(model: GgufFile, wanted: str | None) -> GgufFile:
    """One beside the model, unless `wanted` is a path or has another repository's name before a colon."""
    home = model.home
    if wanted and (path := Path(wanted).expanduser()).is_file():
        return _opened(path.parent, [path.name])
    if wanted and (place := split_tag(wanted))[1] and not is_local(place[0]):
        home, wanted = Repository(str(place[0]), None), place[1]
    if isinstance(home, Path):
        return _opened(home, [chosen_projector(gguf_names_in(home), model.name, wanted)])
    names = home.listing or gguf_names_in(home.folder)
    if wanted and wanted not in names:
        names = home.present([wanted]) or names
    downloaded = set(gguf_names_in(home.folder))
    if (name := chosen_projector(names, model.name, wanted, downloaded)) in downloaded:
        return _opened(home, [name])
    pinned = Repository(home.name, home.folder.name)  # it may be downloaded long after its header was read
    return replace(_not_yet_downloaded(pinned, [name], [_kept_header(pinned, name)]), home=home)


def _kept_header(repository: Repository, name: str) -> GgufHeader:
    """Whoever sends no images never downloads the file, and should not need the network at each start."""
    place = repository.name, repository.folder.name, name
    key = f"header-{hashlib.sha256(repr(place).encode()).hexdigest()}.json"
    if kept := disk_cache.read(key):
        metadata, entries = json.loads(kept)
        return GgufHeader(
            metadata, {it: GgufEntry(at, kind, tuple(shape)) for it, (at, kind, shape) in entries.items()}
        )
    with repository.downloading():
        header = _remote_header(*place)
    with contextlib.suppress(OSError):
        disk_cache.write(key, json.dumps(header).encode())
    return header


def _in_folder(place: str, folder: Path, tag: str | None) -> GgufFile:
    return _opened(folder, chosen_parts(place, gguf_names_in(folder), tag))


def _opened(home: Path | Repository, parts: list[str]) -> GgufFile:
    headers, paths = [], [home / part for part in parts] if isinstance(home, Path) else home.download(parts)
    for path in paths:
        if not path.exists():
            split = f"the model is split into {len(paths)} files, and " if len(paths) > 1 else "the file "
            raise LogitryError(f"{split}{path} is missing")
        headers.append(read_header(path, str(path)))
    files = list(map(_whole_file, paths, headers))
    return GgufFile(str(paths[0]), headers, lambda: files, home, parts[0])


def _not_yet_downloaded(repository: Repository, parts: list[str], headers: list[GgufHeader]) -> GgufFile:
    def download() -> list[MappedFile]:
        return list(map(_whole_file, repository.download(parts), headers))

    return GgufFile(f"{repository.name}:{parts[0]}", headers, download, repository, parts[0])


def _whole_file(path: Path, header: GgufHeader) -> MappedFile:
    if (size := path.stat().st_size) < (needed := max((entry.end for entry in header.entries.values()), default=0)):
        raise Truncated(f"{path} is truncated: it has {size:,} bytes of {needed:,}. Download it again")
    return MappedFile(path)


def _on_the_hub(repository: Repository, tag: str | None) -> GgufFile:
    """A file that has been downloaded needs no network, and one that is named in full needs no listing."""
    if not _is_downloaded(repository, repository.listing or (gguf_names_in(repository.folder) if tag else []), tag):
        repository.unpin()
        repository.list_files()
    names = repository.listing or _without_a_listing(repository, tag)
    parts = chosen_parts(repository.name, names, tag)
    if set(parts) <= set(gguf_names_in(repository.folder)):
        return _opened(repository, parts)
    if repository.failure:
        raise repository.refusal(repository.failure)
    with repository.downloading():
        headers = [_remote_header(repository.name, repository.folder.name, part) for part in parts]
    return _not_yet_downloaded(repository, parts, headers)


def _is_downloaded(repository: Repository, names: list[str], tag: str | None) -> bool:
    found = matching(names, tag)
    return len(found) == 1 and set(all_parts(found[0])) <= set(gguf_names_in(repository.folder))


def _without_a_listing(repository: Repository, tag: str | None) -> list[str]:
    if _is_downloaded(repository, cached := gguf_names_in(repository.folder), tag):
        if not tag:
            logging.getLogger("logitry").warning(
                "The hub does not list the files of %s, so the one that is downloaded loads: %s.",
                repository.name,
                matching(cached, None)[0],
            )
        return cached
    if tag and tag.lower().endswith(".gguf") and (found := repository.present(all_parts(tag))):
        return found
    advice = f"name the file in full, with its folder if it has one, as in {repository.name}:FILE.gguf"
    raise repository.refusal(repository.failure or f"the hub does not list its files: check the spelling, and {advice}")


def _remote_header(repository: str, commit: str, name: str) -> GgufHeader:
    """Its length is not stored, so ever longer beginnings of the file are tried."""
    from huggingface_hub import get_session, hf_hub_url, utils

    url, label, wanted = hf_hub_url(repository, name, revision=commit), f"{repository}:{name}", _FIRST_READ
    request = get_session().stream("GET", url, headers=utils.build_hf_headers(), follow_redirects=True, timeout=60)
    with request as response, tempfile.NamedTemporaryFile(buffering=0) as start:
        utils.hf_raise_for_status(response)
        for chunk in response.iter_bytes():
            start.write(chunk)
            if start.tell() >= wanted:
                wanted *= 2
                with contextlib.suppress(Truncated):
                    return read_header(Path(start.name), label)
        return read_header(Path(start.name), label)
