"""Build the decoder that the command line names.

Invariant: an option that the chosen decoder would ignore is an error.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

from constrain import decoders
from constrain.decoders.base import Decoder
from constrain.errors import InvalidError
from constrain.models.protocol import Model


class DecoderName(StrEnum):
    GREEDY = "greedy"
    SAMPLE = "sample"
    BEAM = "beam"
    BEST_FIRST = "best-first"
    SPECULATIVE = "speculative"
    JUMP_FORWARD = "jump-forward"
    ASAP = "asap"
    CARS = "cars"
    SMC = "smc"
    DIFFUSION = "diffusion"


_SAMPLING = ("temperature", "top_k", "top_p", "min_p")
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty", "logit_bias")
_OPTIONS_OF = {
    DecoderName.GREEDY: _PENALTIES,
    DecoderName.SAMPLE: (*_SAMPLING, *_PENALTIES),
    DecoderName.BEAM: ("width", "length_penalty", "groups"),
    DecoderName.BEST_FIRST: ("max_nodes",),
    DecoderName.SPECULATIVE: (*_SAMPLING, *_PENALTIES, "draft_model", "max_draft"),
    DecoderName.JUMP_FORWARD: (*_SAMPLING, *_PENALTIES),
    DecoderName.ASAP: ("temperature", "max_attempts"),
    DecoderName.CARS: ("temperature", "max_attempts"),
    DecoderName.SMC: ("temperature", "particles"),
    DecoderName.DIFFUSION: ("temperature", "steps", "threshold", "block"),
}


def _option(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Decoding", **settings)


def decoder_options(
    *,
    decoder: Annotated[
        DecoderName | None,
        _option(f"{', '.join(DecoderName)}.", metavar="NAME", show_default="greedy, or sample with a temperature"),
    ] = None,
    temperature: Annotated[float | None, _option("Divides the logits. 0 is greedy.", min=0)] = None,
    top_k: Annotated[int | None, _option("Sample from this many of the best allowed tokens.")] = None,
    top_p: Annotated[float | None, _option("Sample from the best tokens that hold this probability.")] = None,
    min_p: Annotated[float | None, _option("Sample from tokens at least this share as likely as the best.")] = None,
    repetition_penalty: Annotated[
        float | None, _option("Divides the logits of tokens in the output. 1 is off.")
    ] = None,
    frequency_penalty: Annotated[float | None, _option("Lowers a token's logit each time that it is written.")] = None,
    presence_penalty: Annotated[float | None, _option("Lowers a token's logit once it has been written.")] = None,
    logit_bias: Annotated[
        list[str] | None, _option("Adds to the logit of a token id. Repeat it for more.", metavar="ID=BIAS")
    ] = None,
    width: Annotated[int | None, _option("beam: the hypotheses that it keeps.")] = None,
    length_penalty: Annotated[float | None, _option("beam: 0 ranks by probability, 1 by its mean.")] = None,
    groups: Annotated[int | None, _option("beam: groups that avoid one another's tokens.")] = None,
    max_nodes: Annotated[int | None, _option("best-first: the most beginnings to score.")] = None,
    draft_model: Annotated[str | None, _option("speculative: a smaller model, by id or folder.")] = None,
    max_draft: Annotated[int | None, _option("speculative: the most drafted tokens in a model call.")] = None,
    max_attempts: Annotated[int | None, _option("asap, cars: attempts for one output.")] = None,
    particles: Annotated[int | None, _option("smc: the outputs that it weighs.")] = None,
    steps: Annotated[int | None, _option("diffusion: denoising steps.")] = None,
    threshold: Annotated[float | None, _option("diffusion: reveal the slots that are this confident.")] = None,
    block: Annotated[int | None, _option("diffusion: finish blocks of this many slots from left to right.")] = None,
) -> dict[str, Any]:
    """The options that were given, once they are known to suit their decoder."""
    given = {name: value for name, value in locals().items() if value is not None}
    if "logit_bias" in given:
        given["logit_bias"] = _read_bias(given["logit_bias"])
    for option in sorted(given.keys() - {"decoder", *_OPTIONS_OF[decoder or DecoderName.SAMPLE]}):
        takers = [name for name, options in _OPTIONS_OF.items() if option in options]
        problem = f"it does not apply to {decoder or 'the default decoder'}"
        raise InvalidError(f"--{option.replace('_', '-')}", problem, f"Pass --decoder {' or '.join(takers)}")
    is_sampling = bool(temperature) or (temperature is None and decoder is DecoderName.SAMPLE)
    if not is_sampling and given.keys() & _SAMPLING[1:]:
        raise InvalidError("--top-k, --top-p and --min-p", "they apply to sampling", "Pass a --temperature above 0")
    make_decoder({**given, "draft_model": None})  # A bad number is reported before any model is loaded.
    return given


def _read_bias(entries: list[str] | dict[int, float]) -> dict[int, float]:
    if isinstance(entries, dict):  # The options are checked again once the kind of model is known.
        return entries
    bias: dict[int, float] = {}
    for entry in entries:
        token, _, amount = entry.partition("=")
        try:
            bias[int(token)] = bias.get(int(token), 0) + float(amount)
        except ValueError:
            problem = f"{entry!r} is not a token id and a number"
            raise InvalidError("--logit-bias", problem, "Write it as in --logit-bias 13=-100") from None
    return bias


def make_decoder(given: dict[str, Any], load_draft: Callable[[str], Model] | None = None) -> Decoder | None:
    """None leaves the choice to the library, which goes by the kind of model."""
    options = dict(given)
    name, draft_name = options.pop("decoder", None), options.pop("draft_model", None)
    if name is None and not options.get("temperature") and not options.keys() & _PENALTIES:
        return None
    name = name or DecoderName.SPECULATIVE
    draft = load_draft(draft_name) if load_draft and draft_name else None
    try:
        if name in (DecoderName.SPECULATIVE, DecoderName.JUMP_FORWARD):
            sampling = {option: options.pop(option) for option in _SAMPLING if option in options}
            penalties = {option: options.pop(option) for option in _PENALTIES if option in options}
            is_sampling = sampling.get("temperature")
            options["base"] = decoders.Sample(**sampling, **penalties) if is_sampling else decoders.Greedy(**penalties)
        if draft is not None:
            options["draft"] = draft
        decoder: Decoder = getattr(decoders, name.title().replace("-", ""))(**options)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    return decoder
