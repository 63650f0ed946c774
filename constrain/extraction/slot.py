"""A place in the JSON of a record, as the engine sees it.

Invariant: some valid record goes on from every slot. So whatever is written through slots is valid, whichever keywords
the schema has.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from constrain.constraints.json_schema import JsonSchema, reread
from constrain.engine.protocol import State, completion_text
from constrain.extraction.shape import Key, Path, as_json
from constrain.guard import guarded
from constrain.limits import Limits


class ValueSlot(NamedTuple):
    state: State
    limits: Limits

    @staticmethod
    def start(schema: JsonSchema, limits: Limits) -> ValueSlot:
        return ValueSlot(reread(schema, key_order="any", whitespace="compact").start(limits), limits)

    def after(self, text: str | bytes) -> ValueSlot | None:
        data = text.encode() if isinstance(text, str) else text
        state = guarded(self.limits, self.state.read, data)
        return None if state is None else ValueSlot(state, self.limits)

    def after_value(self, value: str) -> ValueSlot | None:
        """None also if it is only the start of a valid value, as `1` is of `12`."""
        slot = self.after(value)
        if slot is None or not value[-1].isdigit() or slot.state.accepting:
            return slot
        return slot if any(map(slot.after, ",]}")) else None

    def takes(self, value: str) -> bool:
        """A map's key has no comma after it, but it is a string."""
        return self.after_value(value) is not None

    def shortest_value(self, skipping: str = "") -> str:
        """The JSON with which the shortest known ending goes on. At a key, that is the key."""
        rest = guarded(self.limits, completion_text, self.state, {}).decode().removeprefix(skipping)
        return rest[: json.JSONDecoder().raw_decode(rest)[1]]

    def inside(self, path: Path) -> ValueSlot | None:
        """Before the value at `path`, with as little else written as can be."""
        slot: ValueSlot | None = self
        for key in path:
            slot = slot and slot._member(key)
        return slot

    def _member(self, key: Key) -> ValueSlot | None:
        if isinstance(key, str):
            return self.after(f"{{{as_json(key)}:")
        slot = self.after("[")
        for _ in range(key):
            slot = slot and slot.after(f"{slot._any_value()},")
        return slot

    def _any_value(self) -> str:
        """Right after a bracket, the shortest ending may have no value at all."""
        for opening in '"', *"0123456789-ntf[{":
            if slot := self.after(opening):
                text = opening + guarded(self.limits, completion_text, slot.state, {}).decode()
                return text[: json.JSONDecoder().raw_decode(text)[1]]
        return ""
