"""A model's repository on the hub, asked for each file by name, since many mirrors serve files and list nothing.

A cache may hold any part of a repository, so a file that it lacks may still exist. What the hub says is therefore kept
beside the cached files, and a model that has loaded once needs no network.
"""

import contextlib
import json
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from logitry.contract.errors import LogitryError

MISSPELT = "it is neither a folder nor a model on the hub: check the spelling, or log in if it is private"
_AT_ONCE = 8  # requests
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


class Repository:
    listing: list[str] | None  # None until the hub has been asked for one

    def __init__(self, name: str, revision: str | None) -> None:
        from huggingface_hub import constants  # the rest is slow to import, and a warm cache needs none of it

        self.name, self.revision = name, revision
        self.failure: Exception | None = None  # after which the hub is asked no more questions
        self._root = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
        reference = self._root / "refs" / (revision or "main")
        self._open(reference.read_text() if reference.is_file() else revision or "main")
        # A model stays at the commit at which it was downloaded. A few stray files do not hold it there.
        self._is_pinned = self.folder.is_dir() and (
            self._record.exists() or any(any(self.folder.glob(pattern)) for pattern in _WEIGHTS)
        )
        self._is_current = self._is_pinned  # whether `folder` is known to be the one to load

    def present(self, names: Sequence[str]) -> list[str]:
        """Those of the files that exist. If the hub fails, those that are known to."""
        unknown = self.unknown(names) if self._is_current else names
        if unknown and not self.failure:
            with self._noting_failure():
                self._ask_for(unknown)
        return [name for name in names if self._has(name)]

    def unknown(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self._has(name) is None]

    def unpin(self) -> None:
        """Go on at the commit that the revision now names on the hub."""
        self._is_pinned = False

    def list_files(self) -> None:
        """Fills `listing`, which is empty where the hub lists nothing."""
        if self.failure:
            return
        from huggingface_hub import model_info

        with self._noting_failure():
            with _unless_absent():
                found = model_info(self.name, revision=self._asked_revision)
                self._move_to(str(found.sha))
                self.listing = [file.rfilename for file in found.siblings or ()]
            self.listing = self.listing or []
            self._save()

    def download(self, names: Sequence[str]) -> list[Path]:
        """Files that are `present`. Unless pinned, they are asked for by revision, which the cache then learns."""
        missing = [name for name in names if not (self.folder / name).exists()]
        if missing and self.failure:
            raise self.refusal(self.failure)
        has_moved = self._is_current and not self._is_pinned and not self.failure
        if wanted := names if has_moved else missing:
            with self.downloading(), ThreadPoolExecutor(_AT_ONCE) as pool:
                self._commit_of(wanted[0])  # to fail at once where there is no network
                list(pool.map(self._download, wanted))
        return [self.folder / name for name in names]

    @contextlib.contextmanager
    def downloading(self) -> Iterator[None]:
        try:
            yield
        except LogitryError:
            raise
        except Exception as error:  # the hub's client passes on the errors of several libraries
            raise self.refusal(error) from None

    def refusal(self, cause: Exception | str) -> LogitryError:
        """What the hub once lacked is asked for again the next time."""
        if isinstance(cause, str) or _status(cause) == 404:
            with contextlib.suppress(OSError):
                self._record.unlink()
        text = cause if isinstance(cause, str) else _explained(cause, self.revision)
        return LogitryError(f"cannot load the model {self.name!r}: {text}")

    def _has(self, name: str) -> bool | None:
        if (self.folder / name).exists():
            return True
        if self.listing:
            return name in self.listing
        if name in self._answers:
            return self._answers[name]
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        is_absent = self.folder.is_dir() and (
            try_to_load_from_cache(self.name, name, revision=self.folder.name) is _CACHED_NO_EXIST
        )
        return False if is_absent else None

    def _ask_for(self, names: Sequence[str]) -> None:
        """A mirror has the same 404 for a file and for a repository, so it is believed only if it serves some file."""
        cached = [path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*.*") if path.is_file()]
        asked = list(dict.fromkeys([*names, *sorted(cached)[:1]]))
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            commits = dict(zip(asked, pool.map(self._commit_of, asked), strict=True))
        if commit := next(filter(None, commits.values()), None):
            self._move_to(commit)
            self._answers |= {name: bool(found) for name, found in commits.items()}
            self._save()

    def _commit_of(self, name: str) -> str | None:
        """Unlike a download, this does not try again for half a minute where there is no network."""
        from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

        with _unless_absent():
            url = hf_hub_url(self.name, name, revision=self._asked_revision)
            if commit := get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).commit_hash:
                return commit
            raise ConnectionError(f"what answers at {constants.ENDPOINT} is not a hub")
        return None

    def _download(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        hf_hub_download(self.name, name, revision=self._asked_revision)
        if not (self.folder / name).exists():
            raise self.refusal("it changed on the hub while it was loading: try again")

    @property
    def _asked_revision(self) -> str | None:
        return self.folder.name if self._is_pinned else self.revision

    def _move_to(self, commit: str) -> None:
        if not commit.isalnum():
            raise ConnectionError(f"the hub names the commit {commit!r:.100}")
        if commit != self.folder.name:
            self._open(commit)
            self._is_pinned = False
        self._is_current = True

    def _open(self, commit: str) -> None:
        self.folder, self._record = self._root / "snapshots" / commit, self._root / "logitry" / f"{commit}.json"
        self._answers: dict[str, bool] = {}
        self.listing = None
        with contextlib.suppress(OSError, ValueError, TypeError):  # a damaged record is made again
            answers, listing = json.loads(self._record.read_bytes())
            self._answers, self.listing = dict(answers), listing and list(listing)

    def _save(self) -> None:
        if self._is_current:
            with contextlib.suppress(OSError):  # the cache may be read-only
                self._record.parent.mkdir(parents=True, exist_ok=True)
                draft = self._record.with_name(uuid.uuid4().hex)
                draft.write_text(json.dumps([self._answers, self.listing]))
                draft.replace(self._record)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # as in `downloading`
            self.failure = error


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    """Passes over a 404 that blames neither the repository nor the revision."""
    from huggingface_hub import errors

    try:
        yield
    except errors.HfHubHTTPError as error:
        if _status(error) != 404 or isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
            raise


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _explained(error: Exception, revision: str | None) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        return "it is gated: accept its terms on the hub, then log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision!r}"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return MISSPELT
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it is not all downloaded, and HF_HUB_OFFLINE is set"
    detail = " ".join(str(error).split()) or type(error).__name__
    return f"the download failed, so check the network, your access to it and the free disk space ({detail:.300})"
