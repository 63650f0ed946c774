"""Load the kernels of the token graph and the lattice, which only filling holes needs."""

from functools import cache

import numpy as np

from constrain.constraints import Regex, compile
from constrain.engine.compiled import dfa_of
from constrain.infilling.canvas import Canvas
from constrain.infilling.lattice import Lattice
from constrain.infilling.witnesses import Witnesses
from tokenizer_index import Vocabulary


@cache
def load_kernels() -> None:
    """Run each on a toy, so that none is compiled in the middle of an output."""
    dfa = dfa_of(compile(Regex("a"), Vocabulary([b"a", None], eos_ids=[1])))
    graph = Witnesses(dfa).graph
    assert graph is not None
    Lattice(graph, dfa.alphabet, Canvas.blank(1), np.zeros((1, 2))).log_marginals()
