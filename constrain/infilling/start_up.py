"""Load the kernels of the token graph and the lattice, which only filling holes needs."""

from constrain.infilling import lattice, token_graph
from tokenizer_index import kernels, native


def load_kernels() -> None:
    for module in kernels, token_graph, lattice:
        native.load(module)
