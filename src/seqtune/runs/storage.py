"""Files that are whole or absent, whenever the process or the machine dies, and checksums that prove it."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

CHECKSUMS = "checksums.json"


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(text.encode())
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def copy_whole(source: Path, path: Path) -> None:
    write_whole(path, source.read_bytes().decode("utf-8"))


def as_json(content: Any) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def empty_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def move_in(new: Path, path: Path, spare: Path) -> None:
    """Put the folder `new` in the place of `path`. What was there leaves by way of `spare`."""
    shutil.rmtree(spare, ignore_errors=True)
    if path.exists():
        path.rename(spare)
    path.parent.mkdir(exist_ok=True)
    new.rename(path)
    sync(path.parent)
    shutil.rmtree(spare, ignore_errors=True)


def link_or_copy(source: str, target: str) -> None:
    """For a file that is moving house, and whose old name will go."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def seal(folder: Path, names: Iterable[str] | None = None) -> None:
    """Bring the files to the disk, then list their checksums. A folder that is sealed inside keeps its own list."""
    names = [name for name in (files_in(folder) if names is None else names) if name != CHECKSUMS]
    for name in names:
        # safetensors makes its files private, which would shut colleagues out.
        (folder / name).chmod(folder.stat().st_mode & 0o666)
        sync(folder / name)
    for inner in {(folder / name).parent for name in names}:
        sync(inner)
    write_whole(folder / CHECKSUMS, as_json({name: checksum(folder / name) for name in names}))


def listed(folder: Path) -> dict[str, str]:
    """The checksums that a folder was sealed with. Empty if they cannot be read."""
    try:
        content = json.loads((folder / CHECKSUMS).read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def damage(folder: Path) -> str | None:
    """What is wrong with a sealed folder, if anything."""
    if not (checksums := listed(folder)):
        return f"{CHECKSUMS} is missing or unreadable"
    for name, expected in checksums.items():
        try:
            if not (folder / name).is_file():
                return f"{name} is missing"
            if checksum(folder / name) != expected:
                return f"{name} is cut short or altered"
        except (OSError, ValueError):
            return f"{name} cannot be read"
    return None


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def sync(path: Path) -> None:
    if os.name == "nt":  # it opens no folder, and syncs no file that is open only for reading
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)
