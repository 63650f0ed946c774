"""Ways to choose tokens under a constraint. Each states which distribution it follows."""

from constrain.decoders.aligned.asap import Asap
from constrain.decoders.aligned.cars import Cars
from constrain.decoders.aligned.smc import Smc
from constrain.decoders.base import Decoder
from constrain.decoders.diffusion import Diffusion
from constrain.decoders.protocol import Question
from constrain.decoders.sampling.greedy import Greedy
from constrain.decoders.sampling.sample import Sample
from constrain.decoders.search.beam import Beam
from constrain.decoders.search.best_first import BestFirst
from constrain.decoders.search.mbr import Mbr
from constrain.decoders.speculation.jump_forward import JumpForward
from constrain.decoders.speculation.speculative import Speculative

__all__ = [
    "Asap",
    "Beam",
    "BestFirst",
    "Cars",
    "Decoder",
    "Diffusion",
    "Greedy",
    "JumpForward",
    "Mbr",
    "Question",
    "Sample",
    "Smc",
    "Speculative",
]
