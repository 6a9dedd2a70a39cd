"""A copy of a run at an fsspec URL, from which another machine can go on.

An object store has no atomic rename, so a checkpoint's checksums go up last and mark it as whole.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from seqtune.data.corpus.cache import cache_folder
from seqtune.errors import UserError
from seqtune.notices import Notice
from seqtune.runs import storage
from seqtune.runs.checkpoints import NAME, Checkpoints
from seqtune.runs.folder import RunFolder
from seqtune.runs.origin import Origin

_ORIGIN = ("run.json", "recipe.yaml")
_SENT_APART = ("checkpoints", "model", "damaged")


class MirrorError(UserError):
    """The store cannot be reached, read or written."""


class Mirror:
    def __init__(self, url: str) -> None:
        import fsspec

        self.url, self._damaged = url, set[str]()
        with self._reaching():
            self._store, root = fsspec.url_to_fs(url)
        self._root = root.rstrip("/")

    def origin(self) -> Origin | None:
        """How the run that is mirrored here began, if there is one. An upload may have been cut off at any point."""
        with self._reaching(), tempfile.TemporaryDirectory() as folder:
            copies = [f"checkpoints/{name}/run/" for _, name in sorted(self._checkpoints().items(), reverse=True)]
            for place in ("", *copies):
                with suppress(FileNotFoundError, UserError):
                    for name in _ORIGIN:
                        Path(folder, name).write_bytes(self._store.cat_file(f"{self._root}/{place}{name}"))
                    return RunFolder(Path(folder)).origin()
            began = copies or self._store.exists(f"{self._root}/{_ORIGIN[0]}")
            if not began and self._store.exists(self._root) and self._store.find(self._root):
                raise UserError("this holds files that are no run.", "Give --mirror a place of its own.", self.url)
        return None

    def pull(self, checkpoints: Checkpoints, after: int, notices: list[Notice]) -> bool:
        """Fetch the newest whole checkpoint past the step `after`. Says whether there was one."""
        with self._reaching():
            for step, name in sorted(self._checkpoints().items(), reverse=True):
                if step <= after:
                    break
                path = storage.empty_folder(checkpoints.folder.path / ".incoming") / name
                if (problem := self._fetch(f"checkpoints/{name}", path)) is None:
                    checkpoints.adopt(path)
                    return True
                self._damaged.add(f"checkpoints/{name}")
                message = f"The checkpoint {name} at {self.url} is damaged ({problem}), so it is passed over."
                notices.append(Notice("damaged-checkpoint", 1, message))
        return False

    def cached_model(self) -> Path:
        """A copy of the finished run's model on this machine, fetched unless the cache has it."""
        with self._reaching():
            name = hashlib.sha256(json.dumps(self._checksums("model")).encode()).hexdigest()[:32]
            path = cache_folder("models") / name
            if storage.damage(path) and (problem := self._fetch("model", path)):
                raise UserError(f"there is no finished run's model here ({problem}).", "Check the URL.", self.url)
        return path

    def push_origin(self, folder: RunFolder) -> None:
        with self._reaching():
            for name in _ORIGIN:
                self._put(folder.path / name, name)
            if not folder.finished and self._store.exists(f"{self._root}/metrics.json"):
                self._store.rm_file(f"{self._root}/metrics.json")

    def push_checkpoints(
        self, checkpoints: Checkpoints, keep: Callable[[list[int]], Collection[int]] = lambda steps: steps
    ) -> None:
        """`keep` picks among the steps that the mirror has, which may be more than this machine has."""
        with self._reaching():
            for checkpoint in checkpoints.all():
                self._send(checkpoint.path, f"checkpoints/{checkpoint.path.name}")
            there = self._checkpoints()
            for step in there.keys() - set(keep(sorted(there))):
                self._store.rm(f"{self._root}/checkpoints/{there[step]}", recursive=True)

    def push_finished(self, folder: RunFolder) -> None:
        """Unless the run has been extended somewhere else."""
        with self._reaching():
            if max(self._checkpoints(), default=0) > folder.result()["steps"]:
                return
        self.push_origin(folder)
        self.push_checkpoints(Checkpoints(folder))
        with self._reaching():
            self._send(folder.model, "model")
            names = [name for name in storage.files_in(folder.path) if name.split("/")[0] not in _SENT_APART]
            for name in sorted(names, key="metrics.json".__eq__):
                if not name.startswith("."):
                    self._put(folder.path / name, name)

    def _checkpoints(self) -> dict[int, str]:
        self._store.invalidate_cache()
        # By their files, since some stores go on listing a folder that has been emptied.
        top = f"{self._root}/checkpoints"
        names = {PurePosixPath(path).relative_to(top).parts[0] for path in self._store.find(top) if path != top}
        return {int(match[1]): match[0] for name in names if (match := NAME.fullmatch(name))}

    def _send(self, sealed: Path, place: str) -> None:
        checksums = storage.listed(sealed)
        if place in self._damaged or self._checksums(place) != checksums:
            for name in [*checksums, storage.CHECKSUMS]:
                self._put(sealed / name, f"{place}/{name}")
            self._damaged.discard(place)

    def _fetch(self, place: str, path: Path) -> str | None:
        if not (checksums := self._checksums(place)):
            return "it is not there in full"
        for name in [*checksums, storage.CHECKSUMS]:
            if not (path / name).resolve().is_relative_to(path.resolve()):
                return "it lists a file outside itself"
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            if self._store.exists(f"{self._root}/{place}/{name}"):
                self._store.get_file(f"{self._root}/{place}/{name}", str(path / name))
        return storage.damage(path)

    def _checksums(self, place: str) -> dict[str, str]:
        try:
            return dict(json.loads(self._store.cat_file(f"{self._root}/{place}/{storage.CHECKSUMS}")))
        except (FileNotFoundError, TypeError, ValueError):
            return {}

    def _put(self, path: Path, name: str) -> None:
        target = f"{self._root}/{name}"
        if "s3" not in self._store.protocol:  # it has no folders, and would try to make the bucket
            self._store.makedirs(target.rpartition("/")[0], exist_ok=True)
        self._store.put_file(str(path), target)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each store's client has errors of its own
            reason = " ".join(str(error).split())[:300] or type(error).__name__
            fix = "Check the URL, the network and the credentials. s3:// needs the package s3fs, and gs:// gcsfs."
            raise MirrorError(f"cannot use the mirror ({reason}).", fix, self.url) from error
