"""Read the constraint in a request to a server.

Invariant: a request is data from an untrusted caller. It names no file and no Python object.
"""

from collections.abc import Collection

from constrain.cfg.grammar import TokenSet
from constrain.constraints import Choice, Constraint, JsonSchema, Regex
from constrain.constraints.tokens import Tokens
from constrain.errors import InvalidError
from constrain.guard import guarded
from constrain.integrations.grammar_text import read_grammar
from constrain.integrations.structural_tags import read_structural_tag
from constrain.limits import Limits
from constrain.schema.sources.json_text import read_json
from constrain.schema.sources.keys import limits_for

FORMS = "json", "regex", "choice", "grammar", "structural_tag"


def read_constraint(form: str, value: object, control: Collection[str], limits: Limits) -> Constraint:
    """`form` is one of `FORMS`. `control` names the vocabulary's control tokens."""
    if isinstance(value, str):
        limits_for(value, limits)  # Refuses a long text before it is parsed.
    match form, value:
        case "json", str(text):
            return guarded(limits, _read_schema, text)
        case "json", dict() | bool():
            return guarded(limits, JsonSchema, value)
        case "regex", str(pattern):
            return Regex(pattern, limits=limits)
        case "choice", list(options):
            return Choice(options)
        case "grammar", str(text):
            return read_grammar(text, limits=limits)
        case "structural_tag", str() | dict():
            return guarded(limits, read_structural_tag, value, control, limits)
    expected = {"json": "JSON text", "choice": "a list of strings", "structural_tag": "JSON text"}.get(form, "a string")
    raise InvalidError(form, f"a request holds only data, and {type(value).__name__} does not fit", f"Send {expected}")


def after_reasoning(marker: str) -> Constraint:
    """Any tokens up to the marker. A model that reasons may use control tokens, as for a search."""
    return (Tokens(TokenSet((marker,), is_negated=True, most=None), takes_text=True) | "") + marker


def _read_schema(text: str) -> JsonSchema:
    """JSON only: `JsonSchema` would also read YAML, which takes seconds for each megabyte."""
    if not isinstance(schema := read_json(text.removeprefix("\ufeff"), "schema"), dict | bool):
        raise InvalidError("schema", "a schema is a JSON object, true or false", 'Write one such as {"type": "string"}')
    return JsonSchema(schema)
