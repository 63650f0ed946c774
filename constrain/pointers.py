"""JSON Pointers (RFC 6901)."""

from collections.abc import Iterable


def json_pointer(keys: Iterable[object]) -> str:
    """`["a/b", 0]` gives `/a~1b/0`."""
    return "".join(["/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys])


def keys_in(pointer: str) -> list[str]:
    return [key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]
