"""A GGUF file, here or on the hub. One on the hub is downloaded only once its header has been accepted."""

import contextlib
import glob
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from logitry.contract.errors import LogitryError
from logitry.models.files.gguf_header import Entry, Header, Truncated, read_header
from logitry.models.files.gguf_names import all_parts, chosen_parts, matching
from logitry.models.files.hub import cached_snapshot, gguf_names_in, hub_errors, is_local, split_tag

_FIRST_READ = 1 << 22  # bytes; most headers are up to twice this


@dataclass(frozen=True)
class GgufFile:
    """A whole file, or the parts of a split one."""

    label: str
    headers: list[Header]
    download: Callable[[], list[Path]]

    @property
    def entries(self) -> dict[str, Entry]:
        return {name: entry for header in self.headers for name, entry in header.entries.items()}

    def fetch(self) -> dict[str, tuple[Path, Entry]]:
        parts = list(zip(self.download(), self.headers, strict=True))
        for path, header in parts:
            _refuse_if_truncated(path, header)
        return {name: (path, entry) for path, header in parts for name, entry in header.entries.items()}


def find_gguf(model: str | os.PathLike[str], revision: str | None) -> GgufFile:
    place, tag = split_tag(model)
    if (path := Path(place).expanduser()).is_dir():
        file = _in_folder(str(path), path, tag)
    elif is_local(place):
        file = _opened([Path(name) for name in all_parts(str(path))])
    else:
        file = _on_the_hub(str(place), revision, tag)
    if (count := file.headers[0].metadata.get("split.count") or 1) != len(file.headers):
        cause = f"{file.label} is one of {count} parts, and the others cannot be found"
        raise LogitryError(f"{cause}: their names must end as in -00001-of-{count:05}.gguf")
    return file


def _in_folder(place: str, folder: Path, tag: str | None) -> GgufFile:
    return _opened([folder / name for name in chosen_parts(place, gguf_names_in(folder), tag)])


def _opened(paths: list[Path]) -> GgufFile:
    headers = []
    for path in paths:
        if not path.exists():
            split = f"the model is split into {len(paths)} files, and " if len(paths) > 1 else "the file "
            raise LogitryError(f"{split}{path} is missing")
        headers.append(read_header(path, str(path)))
        _refuse_if_truncated(path, headers[-1])
    return GgufFile(str(paths[0]), headers, lambda: paths)


def _refuse_if_truncated(path: Path, header: Header) -> None:
    if (size := path.stat().st_size) < (needed := max((entry.end for entry in header.entries.values()), default=0)):
        raise Truncated(f"{path} is truncated: it has {size:,} bytes of {needed:,}. Download it again")


def _on_the_hub(repository: str, revision: str | None, tag: str | None) -> GgufFile:
    """A quantisation that is in the cache needs no network. With none named, the cache serves only if the hub fails."""
    import huggingface_hub as hub

    snapshot = cached_snapshot(repository, revision)
    names = gguf_names_in(snapshot) if snapshot else []
    is_cached = len(found := matching(names, tag)) == 1 and set(all_parts(found[0])) <= set(names)
    listing = None
    if not (is_cached and tag):
        with (
            contextlib.suppress(LogitryError) if is_cached else contextlib.nullcontext(),
            hub_errors(repository, revision),
        ):
            listing = hub.model_info(repository, revision=revision)
    if listing is None:
        assert snapshot
        return _in_folder(repository, snapshot, tag)
    parts = chosen_parts(repository, [file.rfilename for file in listing.siblings or ()], tag)
    if snapshot and snapshot.name == listing.sha and set(parts) <= set(names):
        return _opened([snapshot / part for part in parts])
    with hub_errors(repository, revision):
        headers = [_remote_header(repository, listing.sha, part) for part in parts]
    return GgufFile(f"{repository}:{parts[0]}", headers, partial(_download, repository, revision, listing.sha, parts))


def _remote_header(repository: str, commit: str | None, name: str) -> Header:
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


def _download(repository: str, revision: str | None, commit: str | None, parts: list[str]) -> list[Path]:
    """By its revision, and not its commit, so that the cache knows it by that name from then on."""
    from huggingface_hub import snapshot_download

    with hub_errors(repository, revision):
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=list(map(glob.escape, parts))))
    if folder.name != commit:
        raise LogitryError(f"the model {repository!r} changed on the hub while it was loading: try again")
    return [folder / part for part in parts]
