"""The entry point by which `VLLM_PLUGINS=constrain` has vLLM serve its own structured outputs through constrain.

vLLM has no registry of backends, so two of its private methods are replaced. Hence the plugin has to be asked for, and
refuses a version that it has not been checked against.
"""

import os
from importlib.metadata import version

_NAME = "constrain"
KNOWN_VERSIONS = "0.34", "0.35", "0.36"


def register() -> None:
    """vLLM calls every plugin in each of its processes, unless `VLLM_PLUGINS` lists some."""
    if _NAME not in os.environ.get("VLLM_PLUGINS", "").split(","):
        return
    if ".".join((installed := version("vllm")).split(".")[:2]) not in KNOWN_VERSIONS:
        raise RuntimeError(
            f"VLLM_PLUGINS: constrain's plugin knows vLLM {', '.join(KNOWN_VERSIONS)}, and this is {installed}. "
            "Install one of those, or use constrain's logits processor."
        )
    from vllm.sampling_params import SamplingParams
    from vllm.v1.structured_output import StructuredOutputManager

    from constrain.integrations import vllm_backend
    from constrain.integrations.serving import operator_limits

    operator_limits()  # A mistake in them stops the server now.
    SamplingParams._validate_structured_outputs = vllm_backend.admit
    StructuredOutputManager.grammar_init = vllm_backend.start_grammar
