"""What a request may hold: OpenAI's fields, and those that vLLM, SGLang and llama.cpp have for constraints.

Invariant: a field is honoured, or only labels the request, or is refused. Null is the same as absent.
"""

import json
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from constrain.server.errors import RefusedError

MOST_CHOICES = 32
Body = TypeVar("Body", bound="GenerationBody")
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_Schema = dict[str, Any] | bool


class _Object(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class NamedSchema(_Object):
    name: str = ""
    description: str = ""
    contents: _Schema = Field(alias="schema")
    strict: bool = True
    """Every schema is enforced."""


class ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: NamedSchema | None = None
    contents: _Schema | None = Field(None, alias="schema")
    format: dict[str, Any] | None = None
    structures: list[Any] | None = None
    triggers: list[Any] | None = None


class StructuredOutputs(_Object):
    schema_given: _Schema | str | None = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    structural_tag: dict[str, Any] | str | None = None


class StreamOptions(_Object):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class GenerationBody(_Object):
    model: str | None = None
    max_tokens: int | None = Field(
        None, ge=1, validation_alias=AliasChoices("max_completion_tokens", "max_tokens", "n_predict")
    )
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] = []
    stream: bool = False
    stream_options: StreamOptions | None = None

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    presence_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float = Field(
        1, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    logit_bias: dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]] = {}

    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: _Schema | str | None = None
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_grammar: str | None = None
    json_schema: _Schema | str | None = None
    regex: str | None = None
    grammar: str | None = None
    ebnf: str | None = None

    user: str = ""


class Image(_Object):
    url: str
    detail: Literal["auto"] = "auto"


class ContentPart(_Object):
    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: Image | str | None = None


class CalledFunction(_Object):
    name: str
    arguments: str = "{}"
    parsed_arguments: Any = None


class MessageCall(_Object):
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction
    index: int = 0


class ChatMessage(_Object):
    """Clients send a reply back with what their own types add to it, such as `parsed`."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] = ""
    name: str | None = None
    tool_calls: list[MessageCall] = []
    tool_call_id: str | None = None
    reasoning_content: str | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))
    annotations: list[Any] = []
    parsed: Any = None


class Chat(GenerationBody):
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "required", "none"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    reasoning_tokens: int | None = Field(None, ge=1)

    metadata: dict[str, str] = {}
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    store: Literal[False] = False
    service_tier: Literal["auto", "default"] = "auto"
    modalities: list[Literal["text"]] = []


class CompletionBody(GenerationBody):
    prompt: str | list[str] | list[int] | list[list[int]]
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: Literal[False] = False
    best_of: Literal[1] = 1


def read_body(kind: type[Body], data: bytes) -> Body:
    try:
        given = json.loads(data, parse_constant=_refuse)
        json.dumps(given, ensure_ascii=False).encode()  # Half of a surrogate pair is no text.
    except (ValueError, RecursionError) as error:
        raise RefusedError("body", f"it is not JSON that can be read ({error})", "Send one JSON object") from None
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        # Each side of a union has its complaint. The one that got furthest says most.
        fault = max(error.errors(), key=lambda each: len(each["loc"]))
    where, value = "", given
    for key in fault["loc"]:
        if isinstance(value, list) and isinstance(key, int):
            where, value = f"{where}[{key}]", value[key]
        elif isinstance(value, dict) and (key in value or (fault["type"] == "missing" and key == fault["loc"][-1])):
            where, value = f"{where}.{key:.60}", value.get(key)
    where = where.removeprefix(".") or "body"
    if fault["type"] == "extra_forbidden":
        problem = "this server does not implement it, or has it under another name too"
        raise RefusedError(where, problem, "Leave it out", code="unsupported_parameter")
    raise RefusedError(where, fault["msg"], "Add it" if fault["type"] == "missing" else "Correct it, or leave it out")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")
