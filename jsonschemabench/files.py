"""Read the files of a folder or an archive alike. Nothing is unpacked to disk."""

import json
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jsonschemabench.errors import BenchError, describe

_DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error)


class File(NamedTuple):
    where: str
    """For messages."""

    parts: dict[str, Any]
    """What the named groups of the pattern matched."""

    read: Callable[[], bytes]

    def json(self) -> Any:
        try:
            return json.loads(self.read())  # From bytes, so a byte order mark and UTF-16 are understood.
        except json.JSONDecodeError as error:
            from constrain import validate  # It is slow to import.

            flaw = validate(error.doc, True).errors[-1]  # It names comments, trailing commas and fences.
            raise BenchError(f"{self.where}, line {flaw.line}", flaw.message, "Mend or remove the file") from None
        except (OSError, ValueError, RecursionError) as error:
            problem = f"it cannot be read as JSON ({describe(error)})"
            raise BenchError(self.where, problem, "Mend or remove the file") from None


def find(source: Path, pattern: str) -> list[File]:
    """The files whose path ends in `pattern`. The path includes the name of `source` itself, if it is a folder."""
    if not source.exists():
        raise BenchError(source, "there is no such folder or archive", "Check the path")
    wanted = re.compile(f"(?:^|/)(?:{pattern})$").search
    try:
        if source.is_dir():
            return list(_in_folder(source, wanted))
        return [
            File(f"{source}: {name}", found.groupdict(), partial(bytes, read()))
            for name, read in _members(source)
            if not _is_litter(name) and (found := wanted(name))
        ]
    except _DAMAGE as error:
        raise BenchError(source, f"it cannot be read ({describe(error)})", "Fetch it again") from None


def _in_folder(source: Path, wanted: Callable[[str], re.Match[str] | None]) -> Iterator[File]:
    root = source.resolve()
    for folder, inner, names in os.walk(source):
        inner[:] = [name for name in inner if not name.startswith(".")]
        for path in (Path(folder, name) for name in names):
            inside = path.relative_to(source).as_posix()
            if not _is_litter(inside) and (found := wanted(f"{root.parent.name}/{root.name}/{inside}")):
                yield File(str(path), found.groupdict(), path.read_bytes)


def _members(source: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """In the archive's own order: a compressed tar file can only be read forwards cheaply."""
    if tarfile.is_tarfile(source):
        with tarfile.open(source) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, file.read
    elif zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            for name in archive.namelist():
                yield name.replace("\\", "/"), partial(archive.read, name)
    else:
        raise BenchError(source, "it is neither a folder nor a whole tar or zip archive", "Name the data set's folder")


def _is_litter(name: str) -> bool:
    """macOS adds these to archives and to foreign disks."""
    return "__MACOSX/" in name or name.rpartition("/")[2].startswith("._")
