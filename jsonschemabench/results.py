"""The results file: JSON Lines, with a header and then a row for each engine and schema.

Invariant: a whole line is never changed or removed. The only thing dropped is a last line that was cut short,
and only once the rest of the file is known to be from the same settings.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jsonschemabench.errors import BenchError

FORMAT, VERSION = "jsonschemabench", 1
_ROW_OPENING = b'{"engine":'

Record = TypeVar("Record", bound=BaseModel)
Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Status = Literal[
    "pass",
    "accepts_invalid",
    "rejects_valid",
    "valid",
    "invalid",
    "unjudged",
    "right",
    "wrong",
    "refused",
    "timeout",
    "memory",
    "crash",
]


class Header(BaseModel):
    command: Literal["generate", "masks", "suite", "quality"]
    cases: int
    settings: dict[str, Any]

    def line(self) -> bytes:
        return _line({"format": FORMAT, "version": VERSION, **self.model_dump()})


class Result(BaseModel):
    """A row. Fields that do not apply to its command, or that it failed too early for, are left out."""

    model_config = ConfigDict(strict=True)

    engine: str
    engine_version: str
    split: str
    name: str
    status: Status
    detail: str = ""
    peak_mb: int = 0

    accepts_invalid: list[int] = []
    rejects_valid: list[int] = []
    first_ns: int | None = None
    mask_ns: list[int] = []

    hardware: str = ""
    prompt_tokens: int = 0
    prompt_shortened: bool = False
    compile_s: Time | None = None
    first_token_s: Time | None = None
    total_s: Time | None = None
    tokens: int = 0
    model_calls: int = 0
    ending: Literal["own", "closed", "forced", "cut"] | None = None
    loops: int = 0
    text: str | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.split, self.name


@dataclass
class Results:
    header: Header
    rows: list[Result]

    def by_engine(self) -> dict[str, list[Result]]:
        grouped: dict[str, list[Result]] = {}
        for row in self.rows:
            grouped.setdefault(row.engine, []).append(row)
        return grouped


def read(path: Path) -> Results:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BenchError(path, f"it cannot be read ({error.strerror})", "Check the path") from None
    return _parse(path, data, "Name a file that generate, masks, suite or quality wrote")[0]


@contextmanager
def resume(path: Path, header: Header) -> Iterator[tuple[Results, Callable[[Result], None]]]:
    """What the file already holds, and a function that adds a row to both."""

    def add(row: Result) -> None:
        with _writing(path), path.open("ab") as file:
            file.write(_line(row.model_dump(exclude_defaults=True)))
        results.rows.append(row)

    with _writing(path):
        if not (is_new := not path.exists()) and not path.is_file():
            raise BenchError(path, "it is not a plain file", "Name a file with --output")
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"), blocking=False)
        held = lock.acquire()
    results = Results(header, [])
    with held:
        try:
            with _writing(path), path.open("a+b") as file:
                if header.line().startswith(data := path.read_bytes()):  # New, or stopped in its first line.
                    file.write(header.line()[len(data) :])
                else:
                    is_new = False
                    results, whole = _parse(path, data, "Choose another --output; this file is left as it is")
                    _check_same(path, results.header, header)
                    file.truncate(whole)
                    file.write(b"" if data[:whole].endswith(b"\n") else b"\n")
            yield results, add
        finally:
            with suppress(OSError):
                if is_new and not results.rows:  # A mistyped option should not claim the name for its settings.
                    path.unlink()
                Path(lock.lock_file).unlink()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise BenchError(path, "another run is writing it", "Wait for that, or choose another --output") from None
    except OSError as error:
        raise BenchError(path, f"it cannot be written ({error.strerror})", "Put that right, and run again") from None


def _parse(path: Path, data: bytes, remedy: str) -> tuple[Results, int]:
    """The contents, and the length of the file without a last line that was cut short."""
    first, *rest = data.split(b"\n")
    opening = _loads(first)
    if not isinstance(opening, dict) or opening.get("format") != FORMAT:
        raise BenchError(path, "it does not begin as a jsonschemabench results file in UTF-8 does", remedy)
    if opening.get("version") != VERSION:
        problem = f"its format has version {opening.get('version')!r}, and this program reads version {VERSION}"
        raise BenchError(path, problem, "Use the release that wrote it, or start a new file")
    header = _checked(Header, opening, f"{path}, line 1")
    torn = rest.pop() if rest and _is_torn(rest[-1]) else b""
    rows: dict[tuple[str, ...], Result] = {}
    for number, line in enumerate(rest, 2):
        if line.strip():
            row = _checked(Result, _loads(line), f"{path}, line {number}")
            if rows.setdefault((row.engine, *row.key), row) is not row:
                raise BenchError(
                    f"{path}, line {number}", f"{row.engine} has a row for {row.name} already", "Remove one"
                )
    return Results(header, list(rows.values())), len(data) - len(torn)


def _is_torn(line: bytes) -> bool:
    """The start of a row. After a power cut, the rest of it can read as zeros."""
    return _ROW_OPENING.startswith(line.rstrip(b"\0")[: len(_ROW_OPENING)]) and _loads(line) is None


def _checked(kind: type[Record], value: object, where: str) -> Record:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "it is not a JSON object"
        raise BenchError(
            where, f"it is damaged ({problem})", "Mend the line, or remove a row to run it again"
        ) from None


def _check_same(path: Path, found: Header, wanted: Header) -> None:
    old, new = ({"command": header.command, **header.settings} for header in (found, wanted))
    for name in new | old:
        if old.get(name) != new.get(name):
            problem = (
                f"it was begun with {name} {json.dumps(old.get(name))}, and this run has {json.dumps(new.get(name))}"
            )
            raise BenchError(path, problem, "Use the same settings to go on, or choose another --output")


def _loads(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"
