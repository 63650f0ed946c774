"""`python -m sglang.launch_server` for the GPU package on a CPU, where the model runs on SGLang's plain torch code."""

import runpy

from sglang.srt.layers.rotary_embedding import base

# Otherwise it imports a compiled kernel that it then never calls. The server's child processes run this line too.
base._is_cpu = True

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
