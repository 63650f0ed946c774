"""Walk and write the nodes of a JSON value. Nothing here recurses, and a number stays as it is written."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from constrain.pointers import json_pointer
from constrain.schema.sources.json_syntax import JsonNode, JsonNumber


@dataclass(frozen=True)
class Unreadable:
    """The value of a node at which the text has no one meaning, such as `1,000` or `NaN`."""

    text: str


def is_container(node: JsonNode) -> bool:
    return isinstance(node.value, list | dict)


def members(node: JsonNode) -> list[JsonNode]:
    return list(node.value.values() if isinstance(node.value, dict) else node.value) if is_container(node) else []


def set_members(container: JsonNode, nodes: list[JsonNode]) -> None:
    is_array = isinstance(container.value, list)
    for index, node in enumerate(nodes):
        node.parent, node.key = container, index if is_array else node.key
    container.value = nodes if is_array else {node.key: node for node in nodes}


def walk(root: JsonNode) -> Iterator[JsonNode]:
    """In the order of the text."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(members(node))


def pointer(node: JsonNode) -> str:
    steps = []
    while node.parent is not None:
        steps.append(node.key)
        node = node.parent
    return json_pointer(reversed(steps))


def pieces(
    root: JsonNode, members: Callable[[JsonNode], list[JsonNode]] = members, space: str = " "
) -> Iterator[tuple[JsonNode, str]]:
    """The text as `json.dumps` lays it out. A key goes with its member, and punctuation with its container."""
    pending: list[JsonNode | tuple[JsonNode, str]] = [root]
    while pending:
        if isinstance(node := pending.pop(), tuple):
            yield node
        elif is_container(node):
            is_object = isinstance(node.value, dict)
            yield node, "{" if is_object else "["
            pending.append((node, "}" if is_object else "]"))
            for index, member in reversed(list(enumerate(members(node)))):
                pending.append(member)
                pending += [(node, ":" + space), (member, _scalar(member.key))] * is_object
                pending += [(node, "," + space)] * bool(index)
        else:
            yield node, _scalar(node.value)


def dump(root: JsonNode, space: str = " ") -> str:
    """JSON, but for what is unreadable, which is as it was found."""
    return "".join([text for _, text in pieces(root, space=space)])


def _scalar(value: object) -> str:
    return value.text if isinstance(value, JsonNumber | Unreadable) else json.dumps(value, ensure_ascii=False)
