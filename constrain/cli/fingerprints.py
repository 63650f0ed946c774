"""Short digests of what an output came from, so that a file of results is never continued with something else.

Invariant: a digest follows the contents, not where they are kept or how their file is laid out. The digests are
part of the format of a results file, so a change here must still take the earlier ones, or needs a new version.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from referencing.exceptions import Unresolvable

from constrain.constraints import Gbnf, JsonSchema, Lark
from constrain.models.protocol import Model

_WEIGHTS_SAMPLED, _PLACES_SAMPLED = 64, 4096


def digest(value: object) -> str:
    """Key order counts, as it does for what is generated."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:10]


class Provenance(NamedTuple):
    """What a constraint was made from."""

    identity: list[Any]
    """As JSON."""

    files: list[Path]
    imports: list[str]
    """The texts that a grammar imports. A results file may have a digest that leaves them out."""


def schema_provenance(schema: JsonSchema, resources: list[Path]) -> Provenance:
    document = schema.document
    identity = ["json", [document.dialect.draft.name, schema.formats, schema.nullable], _schema_contents(schema)]
    return Provenance(identity, [*filter(None, [document.path]), *document.index.files, *resources], [])


def grammar_provenance(grammar: Lark | Gbnf, argument: str, longest_match: bool, indentation: bool) -> Provenance:
    identity = ["grammar", grammar._source.text.strip(), grammar._start, longest_match, indentation]
    identity += [grammar._dialect] * (grammar._dialect == "llguidance")
    names, texts = grammar._imported[::2], grammar._imported[1::2]
    return Provenance(identity, [*map(Path, [argument, *names])], [text.strip() for text in texts])


def _schema_contents(schema: JsonSchema) -> list[Any]:
    """The schema, and all that it refers to, in other files too."""
    contents, seen = [schema.schema], {id(schema.schema)}
    pending: list[tuple[Any, Any]] = [(schema.schema, schema.document.resolver())]
    while pending:
        value, resolver = pending.pop()
        if isinstance(value, dict | list):
            pending += [(member, resolver) for member in (value.values() if isinstance(value, dict) else value)]
        if isinstance(value, dict) and isinstance(value.get("$ref"), str):
            try:
                target = resolver.lookup(value["$ref"])
            except (Unresolvable, ValueError, TypeError):  # If it matters, compiling says so.
                continue
            if id(target.contents) not in seen:
                seen.add(id(target.contents))
                contents.append(target.contents)
                pending.append((target.contents, target.resolver))
    return contents


def model_digest(model: Model) -> str:
    """The vocabulary, and a sample of each weight tensor: training changes those and keeps the folder's name."""
    network, llama = getattr(model, "network", None), getattr(model, "llama", None)
    samples = [] if llama is None else _samples_of_file(Path(llama.model_path))
    for weights in () if network is None else network.parameters():
        stride = max(1, weights.numel() // _WEIGHTS_SAMPLED)
        samples.append(digest([list(weights.shape), weights.detach().flatten()[::stride].tolist()]))
    # Sorted, since the order and the names of parameters vary with the version of transformers.
    return digest([[(token or b"").hex() for token in model.vocabulary.tokens], sorted(samples)])


def _samples_of_file(path: Path) -> list[str]:
    samples, size = [], path.stat().st_size
    with path.open("rb") as file:
        for place in range(0, size, max(1, size // _PLACES_SAMPLED)):
            file.seek(place)
            samples.append(file.read(_WEIGHTS_SAMPLED).hex())
    return samples
