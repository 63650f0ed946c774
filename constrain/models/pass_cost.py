"""What it costs to score drafted tokens along with the next one.

Invariant: the answer depends on the kind of device and of number, never on a clock, so a run can be repeated.
"""

import sys
from typing import NamedTuple

from constrain.models.protocol import Model


class PassCost(NamedTuple):
    """In passes over a single token."""

    widening: float
    """Paid once for any draft: a product with a matrix takes a slower routine than one with a vector."""

    per_token: float

    def of(self, drafted: int) -> float:
        return 1 + self.widening + self.per_token * drafted if drafted else 1

    def shared_by(self, rows: int) -> "PassCost":
        """For one row of a batch, which reads the weights once for all, but does each row's arithmetic."""
        if rows == 1:
            return self
        return PassCost(0, self.per_token / (self.per_token + (1 + self.widening - self.per_token) / rows))


ACCELERATED = PassCost(0.05, 0.01)
LLAMA_CPP_ON_CPU = PassCost(0.1, 0.15)
_CPU = PassCost(0.65, 0.06)
_CPU_IN_HALF = PassCost(0.1, 0.02)
_CPU_EMULATING = PassCost(0, 0.6)


def pass_cost(model: Model) -> PassCost:
    network = getattr(model, "network", None)
    if network is None or network.device.type != "cpu":
        return getattr(model, "pass_cost", ACCELERATED)
    if is_emulated_on_cpu(network.dtype):
        return _CPU_EMULATING
    return _CPU_IN_HALF if network.dtype.itemsize == 2 else _CPU


def is_emulated_on_cpu(dtype: object) -> bool:
    """Whether this is a half precision that the CPU has no instructions for, which is slower than float32."""
    torch = sys.modules["torch"]
    kind = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(dtype)
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return kind is not None and not any(is_present for name, is_present in features.items() if kind in name)
