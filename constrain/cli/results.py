"""The JSON Lines file that a batch writes as it goes, and reads to resume.

Every line is a record of one row, and says what format it is in and what it was made from. While a run lasts,
records are appended as rows end, and a row's answer replaces its failure. At the end they are put in order.

Invariant: no byte of a file is changed until all of it is known to be ours and to belong to this run, and no answer
in it is ever lost.
"""

import codecs
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from constrain.errors import InvalidError

FORMAT_VERSION = 1
_OPENING = b'{"constrain": '
_ELSEWHERE = "Name another --output, or delete this one to start again"


class Origin(NamedTuple):
    """Digests of what a row was made from."""

    prompt: str
    constraint: str
    model: str
    options: str


class Record(NamedTuple):
    row: int
    origin: Origin
    has_failed: bool
    line: bytes


def make_record(row: int, origin: Origin, fields: dict[str, str]) -> Record:
    """`fields` are JSON texts, so that a generated number is written as it was generated."""
    members = {"constrain": str(FORMAT_VERSION), "row": str(row), **fields, "origin": json.dumps("-".join(origin))}
    line = "{" + ", ".join(f'"{name}": {text}' for name, text in members.items()) + "}\n"
    return Record(row, origin, "error" in fields, line.encode())


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), Path(os.path.realpath(path))
        self.records: dict[int, Record] = {}
        self._file: BinaryIO | None = None
        self._whole = b""  # What was found, without a torn last line.

    def read(self) -> None:
        """Take what there is. Nothing is created or changed yet."""
        with self._reporting():
            if self._path.is_file():
                self._take(self._open("r+b").read())
            elif Path(self.name).exists() or self._path.is_symlink():  # The latter is a loop of links.
                raise InvalidError(
                    self.name, "it is not a file", "Name one, or leave --output out to print the results"
                )
            elif not self._path.parent.is_dir():
                raise InvalidError(self.name, "its folder does not exist", "Create it, or correct --output")

    def exists(self) -> bool:
        return self._file is not None

    def forget(self) -> None:
        """`begin` will empty the file."""
        self.records, self._whole = {}, b""

    def check_prompts(self, digests: Sequence[str], places: Sequence[str]) -> None:
        """Prompts may be added, and those without an answer may be changed."""
        for record in self._answers():
            if record.row > len(digests):
                problem = f"it has an answer for row {record.row}, and the input ends at row {len(digests)}"
                raise InvalidError(self.name, problem, f"Pass the --input that it was begun with. {_ELSEWHERE}")
            if record.origin.prompt != digests[record.row - 1]:
                problem = f"its row {record.row} answers another prompt than that of {places[record.row - 1]}"
                remedy = "Pass the --input that it was begun with, or delete that row's line to have it answered anew"
                raise InvalidError(self.name, problem, remedy)
        self.records = {row: record for row, record in self.records.items() if row <= len(digests)}

    def check_same(self, part: str, digests: Container[str], what: str) -> None:
        if self.differs(part, digests):
            raise InvalidError(self.name, f"it was begun with another {what}", _ELSEWHERE)

    def differs(self, part: str, digests: Container[str]) -> bool:
        return any(getattr(record.origin, part) not in digests for record in self._answers())

    def begin(self) -> None:
        with self._reporting():
            try:
                file = self._file or self._open("x+b")
            except FileExistsError:  # It has appeared while the model was loading.
                raise self._in_use() from None
            self._check_untouched(file)
            file.seek(len(self._whole))
            file.truncate()
            if self._whole.removeprefix(codecs.BOM_UTF8) and not self._whole.endswith((b"\n", b"\r")):
                file.write(b"\n")
                file.flush()

    def add(self, record: Record) -> None:
        assert self._file is not None
        with self._reporting():
            self._check_untouched(self._file)
            self._file.write(record.line)
            self._file.flush()
        self.records[record.row] = record

    def finish(self) -> None:
        """One record for each row, in order. The new file is whole before it takes the place of the old."""
        assert self._file is not None
        ordered = b"".join(self.records[row].line for row in sorted(self.records))
        with self._reporting():
            self._check_untouched(self._file)
            self._file.seek(0)
            if self._file.read() == ordered:
                return
            handle, spare = tempfile.mkstemp(dir=self._path.parent, prefix=".constrain-")
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(ordered)
                    file.flush()
                    os.fsync(handle)
                shutil.copymode(self._path, spare)
                if sys.platform == "win32":  # It replaces no open file. Elsewhere the lock has to last.
                    self.close()
                Path(spare).replace(self._path)
            finally:
                Path(spare).unlink(missing_ok=True)

    def close(self) -> None:
        if self._file is not None:
            with self._reporting():
                self._file.close()

    def _answers(self) -> Iterator[Record]:
        return (record for record in self.records.values() if not record.has_failed)

    def _open(self, mode: str) -> BinaryIO:
        file = cast(BinaryIO, self._path.open(mode))
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise self._in_use() from None
            except OSError:
                pass  # Some network file systems have no locks.
        self._file = file
        return file

    def _in_use(self) -> InvalidError:
        return InvalidError(self.name, "another run is writing to it", "Wait for that, or end it")

    def _check_untouched(self, file: BinaryIO) -> None:
        """An editor saves a new file under the old name, and what went on being written to the old would be lost."""
        opened = os.fstat(file.fileno())
        if not (self._path.exists() and os.path.samestat(opened, self._path.stat()) and opened.st_size == file.tell()):
            remedy = "Run the same command again to continue from what it holds now"
            raise InvalidError(self.name, "it was changed, moved or deleted during this run", remedy)

    def _take(self, data: bytes) -> None:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InvalidError(self.name, "it is not UTF-8", f"If it holds results, save it as UTF-8. {_ELSEWHERE}")
        lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        self._whole = data
        for number, line in enumerate(lines, 1):
            if (record := self._parse(line)) is not None:
                earlier = self.records.get(record.row)
                if earlier is None or earlier.has_failed:
                    self.records[record.row] = record
                elif not record.has_failed and record != earlier:  # As when the results of two runs are joined.
                    problem = f"this is a second answer for row {record.row}"
                    raise InvalidError(f"{self.name}, line {number}", problem, "Keep one, or name another --output")
            elif self._is_torn(line):
                self._whole = data.removesuffix(line)
            elif line.strip():
                if not self.records and not line.startswith(_OPENING):
                    raise InvalidError(self.name, "it exists, and this command did not write it", _ELSEWHERE)
                remedy = "Delete that line, and its row will be answered anew"
                raise InvalidError(f"{self.name}, line {number}", "this is not a whole record", remedy)

    def _is_torn(self, line: bytes) -> bool:
        """A write was cut short. After a power cut, the rest of it can read as zeros."""
        written = line.rstrip(b"\0") if self.records else line
        return not line.endswith((b"\n", b"\r")) and _OPENING.startswith(written[: len(_OPENING)])

    def _parse(self, line: bytes) -> Record | None:
        try:
            # A generated integer may be longer than `int` takes, and only the small ones are used.
            fields = json.loads(line.decode(), parse_int=lambda digits: int(digits[:20]))
        except (ValueError, RecursionError):
            return None
        version = fields.get("constrain") if isinstance(fields, dict) else None
        if type(version) is not int:
            return None
        if version != FORMAT_VERSION:
            problem = f"it is in format {version}, and this version of constrain reads format {FORMAT_VERSION}"
            raise InvalidError(self.name, problem, "Continue it with the version that began it")
        row, digests = fields.get("row"), str(fields.get("origin")).split("-")
        if type(row) is not int or row < 1 or len(digests) != len(Origin._fields):
            return None
        if ("error" in fields) == ("value" in fields):
            return None
        return Record(row, Origin(*digests), "error" in fields, line.strip() + b"\n")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Put that right, and run the same command again to continue"
            raise InvalidError(self.name, f"cannot write the file ({error.strerror})", remedy) from None
