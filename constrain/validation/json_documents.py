"""Judge JSON text by a schema, as the standard reads it, and give every error its place."""

from constrain.schema.sources import json_syntax
from constrain.schema.sources.json_text import Lines, decode
from constrain.validation.evaluation import faults_of
from constrain.validation.report import Report, Violation
from constrain.validation.subschema import Fault, Schemas
from constrain.validation.values import json_path


def judge_json(schemas: Schemas, source: str | bytes) -> Report:
    text = source if isinstance(source, str) else decode(source, "utf-8")
    root, flaws = json_syntax.read(text)
    # What was read before a syntax error or a cut is judged too. Patterns are not defined on lone surrogates.
    is_judged = not any(flaw.kind == "surrogate" for flaw in flaws)
    return report_of(text, flaws, faults_of(schemas.root, root) if root and is_judged else [])


def report_of(text: str, flaws: list[json_syntax.Flaw], faults: list[Fault]) -> Report:
    found = [(flaw.offset, flaw.inside, flaw.problem, flaw.kind == "cut") for flaw in flaws]
    for fault in faults:
        offset = fault.node.key_offset if fault.is_about_key else fault.node.offset
        found.append((offset, fault.node, fault.message, False))
    if not found:
        return Report([])
    lines, errors = Lines(text), []
    for offset, node, message, truncated in sorted(found, key=lambda each: each[0]):
        line, column = lines.place(offset)
        errors.append(Violation(message=message, line=line, column=column, path=json_path(node), truncated=truncated))
    return Report(errors)
