"""Read a prompt, or a JSON Lines file of them, as people save one.

Invariant: each line that is not blank is one row, even if it is faulty, so that row numbers stay what they are
when a line is corrected.
"""

import json
import re
from typing import Any, NamedTuple

from constrain.cli.output import warn
from constrain.cli.streams import checked_argument, decoded_text, input_name, read_input
from constrain.errors import InvalidError
from constrain.models.prompts import Prompt
from constrain.schema.sources import json_syntax
from constrain.schema.sources.json_text import split_lines

_FIELDS = ("prompt", "messages")
_FORM = 'Write each line as {"prompt": "..."}, as {"messages": [...]} or as a JSON string'


class PromptRow(NamedTuple):
    where: str
    prompt: Prompt | InvalidError
    id: Any = None
    id_text: str = ""
    """The id as JSON, with its numbers as they were written: a float would round them."""


def read_prompt(argument: str, option: str = "--prompt") -> str:
    """Standard input is read as `"$(cat)"` would pass it, without the line breaks at its end."""
    if argument != "-":
        return checked_argument(argument, option)
    if not (text := "\n".join(split_lines(read_input("-"))).rstrip("\n")):
        warn(f"standard input is empty, and so is the {option[2:]}.")
    return decoded_text(text, option)


def read_prompts(file: str, field: str | None) -> list[PromptRow]:
    """A file with no usable line is refused: it is most likely not a file of prompts."""
    name, text = input_name(file), read_input(file)
    numbered = enumerate(split_lines(text), 1)
    # Files that were joined keep their byte order marks.
    lines = [(number, line) for number, marked in numbered if (line := marked.removeprefix("\ufeff")).strip()]
    if not lines:
        raise InvalidError(name, "there are no prompts in it", _FORM)
    rows = [_read_row(f"{name}, line {number}", line, field) for number, line in lines]
    faults = [row.prompt for row in rows if isinstance(row.prompt, InvalidError)]
    if faults and len(rows) > 1 and not json_syntax.read(text).flaws:
        raise InvalidError(name, "this is one JSON value on several lines, not JSON Lines", _FORM)
    if len(faults) == len(rows):
        raise faults[0]
    return rows


def _read_row(where: str, line: str, field: str | None) -> PromptRow:
    identifier, id_text = None, ""
    try:
        value, root = _parse(where, line)
        if isinstance(value, dict):
            if (identifier := value.get("id")) is not None:
                id_text = _as_written(line, root.value["id"])
            value = _field_of(where, value, _FIELDS if field is None else (field,))
        if not _is_prompt(value):
            problem = f"{json.dumps(value, ensure_ascii=False):.60} is not a text, chat messages or token ids"
            raise InvalidError(where, problem, _FORM)
        if isinstance(value, list) and isinstance(value[0], dict):
            _check_messages(where, value)
    except InvalidError as error:
        return PromptRow(where, error, identifier, id_text)
    return PromptRow(where, value, identifier, id_text)


def _as_written(line: str, node: json_syntax.JsonNode) -> str:
    value, end = json.JSONDecoder().raw_decode(line, node.offset)
    # A tab can only stand between tokens, where the escape that it would be given is no JSON.
    return (
        json.dumps(value, ensure_ascii=False) if isinstance(value, str) else line[node.offset : end].replace("\t", " ")
    )


def _parse(where: str, line: str) -> tuple[Any, Any]:
    """The line's value, and its root node."""
    root, flaws = json_syntax.read(line)
    if flaws:
        flaw = flaws[0]
        remedy = "Save the file as UTF-8" if "\udcff" in line else _FORM
        raise InvalidError(f"{where}, column {flaw.offset + 1}", flaw.problem, remedy)
    try:
        return json.loads(line), root
    except (ValueError, RecursionError) as error:
        raise InvalidError(where, f"Python cannot read this JSON ({error})", _FORM) from None


def _field_of(where: str, record: dict[str, Any], fields: tuple[str, ...]) -> Any:
    named = [field for field in fields if field in record]
    present = [field for field in named if record[field] is not None] or named[:1]
    if len(present) != 1:
        quoted = [json.dumps(field) for field in fields]
        problem = f"it has both {' and '.join(quoted)}" if present else f"it has no {' or '.join(quoted)}"
        raise InvalidError(where, problem, f"Name the prompt's key with --field; the keys are {[*record]!r:.200}")
    return record[present[0]]


def _check_messages(where: str, messages: list[dict[str, Any]]) -> None:
    """Most chat templates would pass these over in silence."""
    for number, message in enumerate(messages, 1):
        role = message["role"]
        if not isinstance(role, str) or not re.fullmatch("[a-z_]+", role):
            raise InvalidError(where, f"message {number} has the role {role!r:.40}", 'Write one such as "user"')
        if not isinstance(message.get("content"), str | list) and "tool_calls" not in message:
            raise InvalidError(where, f"message {number} has no text", 'Put it under "content"')


def _is_prompt(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return isinstance(value, str)
    return all(type(item) is int for item in value) or all(isinstance(item, dict) and "role" in item for item in value)
