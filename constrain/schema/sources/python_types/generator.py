"""pydantic's generator of JSON Schemas, with a rule run on what it makes of each node of the core schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from constrain.schema.sources.python_types import (
    binary,
    choices,
    containers,
    fields,
    network,
    numeric,
    strings,
    temporal,
)
from constrain.schema.sources.python_types.annotated import MARK
from constrain.schema.sources.python_types.checks import Pusher, builtin_name, converts, wrapped
from constrain.schema.sources.python_types.place import Core, Schema, TypePlace, with_hints

TypeRule = Callable[[TypePlace], None]


def schema_of(adapter: pydantic.TypeAdapter[Any]) -> Schema:
    generator: Any = partial(_Generator, adapter._config or {})
    schema: Schema = with_hints(adapter.json_schema(schema_generator=generator))
    return schema


def _refused(what: str, remedy: str) -> TypeRule:
    return lambda place: place.refuse(f"{what}, which no mask can enforce", remedy)


_ON_DISK = _refused(
    "whether the path is valid depends on the disk", "Use Path, or list the paths with Annotated[Path, Choice(...)]"
)
_RULE_OF_KIND: dict[str, TypeRule] = {
    "bool": numeric.boolean,
    "int": numeric.integer,
    "float": numeric.real,
    "decimal": numeric.decimal,
    "fraction": numeric.fraction,
    "complex": numeric.complex_number,
    "str": strings.string,
    "uuid": strings.uuid,
    "bytes": binary.raw_bytes,
    "date": temporal.date,
    "time": temporal.time,
    "datetime": temporal.date_time,
    "timedelta": temporal.duration,
    **dict.fromkeys(["url", "multi-host-url"], network.url),
    **dict.fromkeys(["literal", "enum"], choices.choice),
    **dict.fromkeys(["list", "deque", "tuple", "generator"], containers.array),
    **dict.fromkeys(["set", "frozenset"], containers.set_of_items),
    **dict.fromkeys(["dict", "frozendict", "ordered-dict", "counter"], containers.mapping),
    **dict.fromkeys(["model-fields", "typed-dict", "dataclass-args"], fields.record),
    **dict.fromkeys(["any", "function-plain"], containers.anything),
    "default": choices.default,
    "union": containers.union,
    "tagged-union": containers.tagged_union,
    "chain": containers.chain,
    "is-subclass": lambda place: place.refuse_as_unreadable("a class", "Use a Literal of names, and look the class up"),
    "json": _refused("Json[...] is a document inside a string", "Use the type itself, without Json"),
}
"""The other kinds only wrap or join schemas, or their JSON Schema is right as it is, or pydantic has none."""

_RULE_OF_FUNCTION: dict[str, TypeRule] = {
    "ByteSize._validate": numeric.byte_size,
    "EncodedBytes.decode": binary.encoded,
    "EncodedStr.decode_str": binary.encoded,
    "EmailStr._validate": network.email,
    "NameEmail._validate": network.named_email,
    **{f"IPvAny{kind.title()}._validate": partial(network.ip, kind, (4, 6)) for kind in network.IP_KINDS},
    **{f"ip_v{v}_{kind}_validator": partial(network.ip, kind, (v,)) for kind in network.IP_KINDS for v in (4, 6)},
    **{f"pattern_{kind}_validator": strings.regex for kind in ("either", "str")},
    "pattern_bytes_validator": lambda place: place.refuse_as_unreadable("a pattern of bytes", "Use re.Pattern[str]"),
    "validate_str_is_valid_iana_tz": strings.time_zone,
    **{f"PathType.validate_{kind}": _ON_DISK for kind in ("file", "directory", "new", "socket")},
    "import_string": _refused("ImportString must name something that imports", "Use a Literal of the names"),
    "PaymentCardNumber.validate": _refused("a card number has a checksum", "Use a str with a pattern of digits"),
}
"""The types that pydantic validates in functions of its own, by the function's name."""

_HOOKS = "pydantic_js_annotation_functions"
_NO_KEYS = frozenset(
    ["list", "deque", "tuple", "named-tuple", "set", "frozenset", "dict", "model", "dataclass", "call"]
)


class _Generator(GenerateJsonSchema):
    def __init__(self, config: Mapping[str, Any], **options: Any) -> None:
        super().__init__(**options)
        self._core_config, self._is_converted = config, False
        self._cores: dict[str, Core] = {}
        self._pusher = Pusher(self._cores)
        self._visits = 0

    def generate_inner(self, core: Any) -> Schema:
        self._visits += 1
        self._cores |= {definition["ref"]: definition for definition in core.get("definitions", ())}
        core = containers.with_keys(self._pusher.settled(core), self._pusher)
        outer = self._core_config, self._is_converted
        self._core_config = core.get("config", self._core_config)
        self._is_converted |= converts(core)
        # As the last of the node's own hooks, the rule sees all that the user has added, and what it does is shared.
        metadata = core.get("metadata", {})
        try:
            return super().generate_inner(
                core | {"metadata": metadata | {_HOOKS: [*metadata.get(_HOOKS, ()), self._hook]}}
            )
        finally:
            self._core_config, self._is_converted = outer

    def build_schema_type_to_method(self) -> dict[Any, Any]:
        return {kind: partial(self._written, method) for kind, method in super().build_schema_type_to_method().items()}

    def _written(self, method: Callable[[Core], Schema], core: Core) -> Schema:
        """A hook may ask for the schema of its own node, as `SkipValidation` does, and so bypass `generate_inner`."""
        schema = method(core)
        if self._hook not in core.get("metadata", {}).get(_HOOKS, ()):
            self._apply_rule(core, schema := dict(schema))
        return schema

    def _hook(self, core: Core, handler: Callable[[Core], Schema]) -> Schema:
        visits, schema = self._visits, dict(handler(core))
        # A hook that writes a wrapper's schema by itself, as `SecretStr` has, keeps pydantic from the types inside.
        is_hidden, node = self._visits == visits, core
        self._apply_rule(core, schema)
        while is_hidden and (inner := wrapped(node)) is not None:
            self._apply_rule(node := self._pusher.settled(inner), schema)
        return schema

    def _apply_rule(self, core: Core, schema: Schema) -> None:
        place = TypePlace(core, schema, self._core_config, self._is_converted, self.generate_inner, self._cores)
        if restriction := core.get("metadata", {}).get(MARK):
            place.enforce(restriction.language)
        elif place.pushed("impossible"):
            place.forbid()
        elif place.is_key and core["type"] in _NO_KEYS:
            place.refuse_as_unreadable("such a key", "Use str keys, or a list of pairs")
        elif rule := _RULE_OF_FUNCTION.get(builtin_name(core) or "") or _RULE_OF_KIND.get(core["type"]):
            rule(place)
