"""The decoder that a call gets when it names none, and the one that chooses tokens where a decoder wraps another."""

from constrain.decoders.base import Decoder
from constrain.decoders.diffusion import Diffusion
from constrain.decoders.sampling.greedy import Greedy
from constrain.decoders.speculation.jump_forward import JumpForward
from constrain.decoders.speculation.speculative import Speculative
from constrain.models.masked import MaskedModel
from constrain.models.protocol import Model


def default_decoder(model: Model) -> Decoder:
    """The most probable tokens, with drafts from the constraint and the prompt wherever they can save model calls."""
    if isinstance(model, MaskedModel):
        return Diffusion()
    return Speculative() if model.reads_trees or model.reads_chains else Greedy()


def base_of(decoder: Decoder) -> Decoder:
    return base_of(decoder.base) if isinstance(decoder, Speculative | JumpForward) else decoder
