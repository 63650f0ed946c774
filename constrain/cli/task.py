"""What a generating command was asked to do, whatever the prompts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from constrain.cli.decoders import DecoderName, decoder_options, make_decoder
from constrain.cli.fingerprints import Provenance
from constrain.constraints import Constraint
from constrain.decoders.protocol import Decoder
from constrain.errors import ConstraintError
from constrain.limits import Limits
from constrain.models import load
from constrain.models.masked import MaskedModel
from constrain.models.protocol import Model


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
        model = self._load("--model", self.model_name, self.template_options or None)
        decoding = self.decoding
        if isinstance(model, MaskedModel) and "decoder" not in decoding:
            decoding = decoder_options(decoder=DecoderName.DIFFUSION, **decoding)
        return model, make_decoder(decoding, lambda name: self._load("--draft-model", name))

    def _load(self, option: str, name: str, template_options: dict[str, Any] | None = None) -> Model:
        try:
            return load(name, device=self.device, dtype=self.dtype, template_options=template_options)
        except Exception as error:  # A damaged file or an absent device can raise anything.
            problem = f"{name} cannot be loaded ({error})"
            raise ConstraintError(option, problem, "Check the id or the folder, --device and --dtype") from error
