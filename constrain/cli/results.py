"""The JSON Lines file that a batch writes as it goes, and reads to resume.

Every line is a record of one row, and says what format it is in and what it was made from. While a run lasts,
records are appended as rows end, and a row's answer replaces its failure. At the end they are put in order.

Invariant: no byte of a file is changed until all of it is known to be ours and to belong to this run, and no answer
in it is ever lost.
"""

import codecs
import json
import os
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from constrain.cli.saving import replace_file, writing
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


@contextmanager
def open_results(name: str) -> Iterator["ResultsFile"]:
    """What the file holds, with other runs locked out. It is not created or changed yet."""
    path = Path(os.path.realpath(name))
    with writing(name):
        if not path.is_file() and (Path(name).exists() or path.is_symlink()):  # The latter is a loop of links.
            raise InvalidError(name, "it is not a file", "Name one, or leave --output out to print the results")
        if not path.parent.is_dir():
            raise InvalidError(name, "its folder does not exist", "Create it, or correct --output")
        lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
        try:
            held = lock.acquire()
        except Timeout:
            raise InvalidError(name, "another run is writing to it", "Wait for that, or end it") from None
    with held:
        try:
            yield ResultsFile(name)
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()


class ResultsFile:
    def __init__(self, name: str) -> None:
        self.name, self._path = name, Path(name)
        self.records: dict[int, Record] = {}
        """By row. `save` makes the file hold these and no others."""
        with writing(name):
            self._stamp = self._current_stamp()
            self._take(self._path.read_bytes() if self.exists() else b"")

    def exists(self) -> bool:
        return self._stamp is not None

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

    def save(self) -> None:
        """One record for each row, in order. Call it before the first `add`, since the last line may be torn."""
        ordered = b"".join(self.records[row].line for row in sorted(self.records))
        with self._changing():
            if not self.exists() or self._path.read_bytes() != ordered:
                replace_file(self.name, ordered)

    def add(self, record: Record) -> None:
        with self._changing(), self._path.open("ab") as file:
            file.write(record.line)
        self.records[record.row] = record

    def _answers(self) -> Iterator[Record]:
        return (record for record in self.records.values() if not record.has_failed)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """An editor takes no lock, and what it has saved must not be written over."""
        with writing(self.name):
            if self._current_stamp() != self._stamp:
                remedy = "Run the same command again to continue from what it holds now"
                raise InvalidError(self.name, "it was changed, moved or deleted during this run", remedy)
            yield
            self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int] | None:
        status = self._path.stat() if self._path.exists() else None
        return status and (status.st_ino, status.st_size)

    def _take(self, data: bytes) -> None:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InvalidError(self.name, "it is not UTF-8", f"If it holds results, save it as UTF-8. {_ELSEWHERE}")
        lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        for number, line in enumerate(lines, 1):
            if (record := self._parse(line)) is not None:
                earlier = self.records.get(record.row)
                if earlier is None or earlier.has_failed:
                    self.records[record.row] = record
                elif not record.has_failed and record != earlier:  # As when the results of two runs are joined.
                    problem = f"this is a second answer for row {record.row}"
                    raise InvalidError(f"{self.name}, line {number}", problem, "Keep one, or name another --output")
            elif line.strip() and not self._is_torn(line):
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
