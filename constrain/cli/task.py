"""What a command that runs a model was asked to do, whatever the prompts."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import typer

from constrain.cli.decoders import DecoderName, decoder_options, make_decoder
from constrain.cli.fingerprints import Provenance
from constrain.cli.streams import checked_argument
from constrain.constraints import Constraint
from constrain.decoders.base import Decoder
from constrain.errors import ConstraintError, InvalidError
from constrain.limits import Limits
from constrain.models import load
from constrain.models.masked import MaskedModel
from constrain.models.protocol import Model

Command: TypeAlias = Callable[..., None]
TemplateOption = Annotated[
    list[str] | None, typer.Option("--template-option", metavar="NAME=VALUE", help="For the chat template. Repeatable.")
]


@dataclass(frozen=True)
class Task:
    constraint: Constraint
    provenance: Callable[[], Provenance]
    model_name: str
    device: str | None
    dtype: str | None
    decoding: dict[str, Any]
    """What `decoder_options` gave."""

    options: dict[str, Any]
    """For `generate`."""

    seed: int | None
    is_strict: bool
    limits: Limits
    template_options: dict[str, Any]

    def load(self) -> tuple[Model, Decoder | None]:
        place = {"device": self.device, "dtype": self.dtype}
        model = load_model("--model", self.model_name, **place, template_options=self.template_options or None)
        decoding = self.decoding
        if isinstance(model, MaskedModel) and "decoder" not in decoding:
            decoding = decoder_options(decoder=DecoderName.DIFFUSION, **decoding)
        return model, make_decoder(decoding, lambda name: load_model("--draft-model", name, **place))


def load_model(option: str, name: str, **options: Any) -> Model:
    try:
        return load(name, **options)
    except Exception as error:  # A damaged file or an absent device can raise anything.
        problem = f"{name} cannot be loaded ({error})"
        raise ConstraintError(option, problem, "Check the id or the folder, --device and --dtype") from error


def template_options(arguments: list[str] | None) -> dict[str, Any]:
    """A value is JSON, or else text."""
    options = {}
    for argument in arguments or ():
        name, is_pair, value = checked_argument(argument, "--template-option").partition("=")
        if not is_pair:
            raise InvalidError("--template-option", f"{argument!r:.60} has no value", "Write enable_thinking=false")
        try:
            options[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            options[name] = value
    return options


def with_options_of(*sources: Callable[..., Any]) -> Callable[[Command], Command]:
    """Show typer the keyword options of other functions in the place of a command's `**options`."""

    def extended(command: Command) -> Command:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD]
        others = (each for source in sources for each in inspect.signature(source).parameters.values())
        vars(command)["__signature__"] = inspect.Signature([*own, *(e for e in others if e.kind is e.KEYWORD_ONLY)])
        return command

    return extended
