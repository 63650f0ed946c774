"""Turn a request's messages into those of a chat template.

Invariant: an image is decoded here from the request's own bytes, so nothing below is given a path or an address.
"""

import base64
import io
import json
import re
from contextlib import suppress
from typing import Any

from constrain.models.protocol import Model
from constrain.server.bodies import ChatMessage, ContentPart, MessageCall
from constrain.server.errors import RefusedError
from constrain.templates.calls import form_of

MOST_IMAGES, MOST_PIXELS = 16, 25_000_000
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")
_FORMATS = "PNG", "JPEG", "WEBP", "GIF"


def chat_of(messages: list[ChatMessage], model: Model) -> list[dict[str, Any]]:
    images = {
        f"messages[{index}].content[{at}].image_url": part.image_url
        for index, message in enumerate(messages)
        for at, part in enumerate(message.content if isinstance(message.content, list) else ())
        if part.type == "image_url"
    }
    if len(images) > MOST_IMAGES:
        raise RefusedError("messages", f"they have more than {MOST_IMAGES} images", "Send fewer", 413)
    for where, image in images.items():  # One can take a second to decode, so all are measured first.
        if image is not None:
            _image(image, where, decodes=False)
    return [_message(message, f"messages[{index}]", model) for index, message in enumerate(messages)]


def _message(message: ChatMessage, where: str, model: Model) -> dict[str, Any]:
    result = message.model_dump(include={"name", "tool_call_id", "reasoning_content"}, exclude_none=True)
    result |= {"role": "system" if message.role == "developer" else message.role, "content": message.content}
    if isinstance(message.content, list):
        parts = [_part(part, f"{where}.content[{at}]") for at, part in enumerate(message.content)]
        result["content"] = (
            "\n".join(part["text"] for part in parts) if all("text" in each for each in parts) else parts
        )
    if not message.tool_calls:
        return result
    if message.role != "assistant" or not isinstance(result["content"], str):
        raise RefusedError(f"{where}.tool_calls", "they belong to a text from the assistant", "Leave them out")
    if model.template is None or form_of(model.template, ()) is None:  # The template would drop them.
        return result | {"content": "\n".join(filter(None, [result["content"], *map(_written, message.tool_calls)]))}
    kept = {"id": True, "type": True, "function": {"name", "arguments"}}
    return result | {"tool_calls": [call.model_dump(include=kept) for call in message.tool_calls]}  # type: ignore[arg-type]


def _written(call: MessageCall) -> str:
    name, arguments = json.dumps(call.function.name), call.function.arguments
    return f'<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'


def _part(part: ContentPart, where: str) -> dict[str, Any]:
    if part.model_fields_set != {"type", part.type}:
        raise RefusedError(where, f"a part of this type has {part.type!r}, and nothing else", "Correct it")
    if part.image_url is None:
        return {"type": "text", "text": part.text}
    return {"type": "image", "image": _image(part.image_url, f"{where}.image_url", decodes=True)}


def _image(given: Any, where: str, *, decodes: bool) -> Any:
    from PIL import Image

    url = getattr(given, "url", given)
    if not (opening := _DATA_URL.match(url)):
        remedy = "Send the image itself, as data:image/png;base64,..."
        raise RefusedError(where, "this server reads no file and fetches no URL", remedy)
    is_too_large = False
    with suppress(OSError, ValueError, SyntaxError):
        with suppress(Image.DecompressionBombError):
            image = Image.open(io.BytesIO(base64.b64decode(url[opening.end() :])), formats=_FORMATS)
            if image.width * image.height <= MOST_PIXELS:
                if decodes:
                    image.load()
                return image
        is_too_large = True
    if is_too_large:
        raise RefusedError(where, f"it has more than {MOST_PIXELS:,} pixels", "Scale it down", 413)
    raise RefusedError(where, "it cannot be read as an image", f"Send one of {', '.join(_FORMATS)}, in base64")
