"""Say whether finished text obeys a constraint, and if not, where and why."""

from collections.abc import Callable
from functools import partial

from constrain.constraints import Constraint, JsonSchema
from constrain.constraints.base import check_size
from constrain.constraints.combinations import split_checks
from constrain.constraints.json_schema import has_type, read_exactly
from constrain.errors import UnsupportedError
from constrain.guard import guarded
from constrain.limits import Limits, checked_limits
from constrain.validation.json_documents import judge_json
from constrain.validation.plain_text import judge_text
from constrain.validation.predicates import judge_checks, judge_parsed
from constrain.validation.report import Report
from constrain.validation.subschema import Schemas

__all__ = ["validate"]


def validate(text: str | bytes, constraint: object, *, limits: Limits | None = None) -> Report:
    """Judge `text` by a constraint, or by anything that `JsonSchema` takes. The result is truthy if it is valid.

    A schema is read as the standard reads it, so any key order and spelling passes, inside other constraints
    too. For a Python type, pydantic is the judge. A control token is its name, and tokens are not counted.
    Bytes must be UTF-8. A malformed constraint raises `ConstraintError`; a malformed text never raises.
    """
    if not isinstance(text, str | bytes):
        raise TypeError(f"validate takes text, not {type(text).__name__}. Pass json.dumps(value) to judge a value.")
    return judge_for(constraint, limits)(text)


def judge_for(constraint: object, limits: Limits | None = None) -> Callable[[str | bytes], Report]:
    """Check and prepare a constraint once, for any number of texts."""
    limits = checked_limits(limits)
    if isinstance(constraint, Constraint) and not isinstance(constraint, JsonSchema):
        check_size(constraint, limits)
        masked, checks = split_checks(constraint)
        if checks:
            return partial(judge_checks, judge_for(masked, limits), checks)
        exact = guarded(limits, read_exactly, constraint)
        judge = partial(judge_text, exact.start(limits), limits)
        return partial(judge_parsed, judge, exact) if guarded(limits, has_type, constraint) else judge
    schema = constraint if isinstance(constraint, JsonSchema) else JsonSchema.exact(constraint, limits=limits)
    schemas = Schemas(schema.document, formats=schema.formats, nullable=schema.nullable)
    if (adapter := schema.document.adapter) is None:
        schema.check(limits=limits)
        return partial(judge_json, schemas)
    from constrain.validation.python_types import judge_type  # Only a caller who has a type pays for pydantic.

    try:
        schema.check(limits=limits)
    except UnsupportedError:  # pydantic can run a pattern that no automaton can.
        return partial(judge_type, adapter, None)
    return partial(judge_type, adapter, schemas)
