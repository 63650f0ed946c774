"""Judge text by a constraint and then by the `Check`s that are joined to it, or the Python types that are in it."""

from collections.abc import Callable, Sequence

from constrain.constraints import Check, Constraint
from constrain.validation.report import Report, report_after


def judge_checks(judge: Callable[[str | bytes], Report], checks: Sequence[Check], source: str | bytes) -> Report:
    """The predicates see only text that the constraint takes, as they do in decoding."""
    if not (report := judge(source)):
        return report
    text = source if isinstance(source, str) else source.decode()
    for check in checks:
        if text and check.prefix is not None and not check.prefix(text):
            offset = next(at for at in range(len(text)) if not check.prefix(text[: at + 1]))
            return report_after(text[:offset], f"{check!r} refuses the text from here on")
        if check.complete is not None and not check.complete(text):
            return report_after(text, f"{check!r} does not let the text end here")
    return report


def judge_parsed(judge: Callable[[str | bytes], Report], constraint: Constraint, source: str | bytes) -> Report:
    """pydantic has the last word on the types inside a combination or a tool."""
    if not (report := judge(source)):
        return report
    from pydantic import ValidationError

    text = source if isinstance(source, str) else source.decode()
    try:
        constraint.parse(text)
    except ValidationError as error:
        first = error.errors()[0]
        return report_after(text, f"{'.'.join(map(str, [error.title, *first['loc']]))}: {first['msg']}")
    return report
