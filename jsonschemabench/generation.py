"""JSONSchemaBench's protocol for one schema or question: compile the schema, generate greedily, and judge the output.

Invariant: every engine gets the same prompt tokens, network and budget, and is timed by the same clock.
"""

import json
from collections.abc import Iterator, Sequence
from time import perf_counter

import constrain
from jsonschemabench import engines
from jsonschemabench.cases import Case
from jsonschemabench.engines.ours import Constrain
from jsonschemabench.engines.protocol import RefusedError
from jsonschemabench.errors import BenchError
from jsonschemabench.judge import judge, unfenced
from jsonschemabench.network import Network
from jsonschemabench.prompts import encode_prompt, encode_turns
from jsonschemabench.quality.marking import mark
from jsonschemabench.quality.tasks import Question
from jsonschemabench.worker import Row

_WARM_UP = Case(
    "", "", '{"type": "object", "properties": {"a": {"type": "string", "maxLength": 2}}, "required": ["a"]}'
)
_WARM_UP_TOKENS = 16


def ending_of(causes: Sequence[str]) -> str:
    """How an output of ours ended. A token that the schema's reading ruled out is no forced ending: every engine
    rules tokens out, and the others do not report it."""
    return "forced" if "budget" in causes or "limit" in causes else "closed" if "loop" in causes else "own"


class Generate:
    def __init__(
        self, engine: str, model: str, device: str, dtype: str, max_tokens: int, max_prompt_tokens: int | None
    ) -> None:
        self._network = network = Network(model, device, dtype)
        self._engine = (
            None if engine == engines.UNCONSTRAINED else engines.create(engine, network.tokens, generating=True)
        )
        room = None if network.context_length is None else network.context_length - max_tokens
        self._prompt_tokens = min((limit for limit in (room, max_prompt_tokens) if limit is not None), default=None)
        self._max_tokens = min(max_tokens, _WARM_UP_TOKENS)
        list(self(_WARM_UP))
        self._max_tokens = max_tokens

    def __call__(self, case: Case) -> Iterator[Row]:
        network, engine, schema = self._network, self._engine, json.loads(case.schema)
        prompt, is_shortened = self._prompt(case)
        yield {"hardware": network.hardware, "prompt_tokens": len(prompt), "prompt_shortened": is_shortened}

        began = perf_counter()
        try:
            guide = (engine, engine.compile(schema)()) if engine else None
        except RefusedError as error:
            yield {"status": "refused", "detail": str(error)}
            return
        compile_s = perf_counter() - began
        yield {"compile_s": compile_s}

        network.reset_watch(len(prompt))
        began = perf_counter()
        if isinstance(engine, Constrain):
            try:
                generation = constrain.generate(network.model, engine.constraint, prompt, max_tokens=self._max_tokens)
            except constrain.BudgetError as error:
                yield {"status": "invalid", "ending": "cut", "detail": str(error)}
                return
            ids, causes = generation.token_ids, [each.cause for each in generation.interventions]
            ending = ending_of(causes)
        else:
            ids, has_ended = network.decode(prompt, self._max_tokens, guide)
            causes, ending = [], "own" if has_ended else "cut"
        ended = perf_counter()
        first = network.prompt_read_at or ended
        output = network.tokens.vocabulary.decode(ids)
        yield {
            "text": output.decode(errors="replace"),
            "ending": ending,
            "loops": causes.count("loop"),
            "tokens": len(ids),
            "model_calls": network.calls,
            "first_token_s": compile_s + first - began,
            "total_s": compile_s + ended - began,
        }
        yield (
            mark(case, output) if isinstance(case, Question) else judge(schema, output if engine else unfenced(output))
        )

    def _prompt(self, case: Case) -> tuple[list[int], bool]:
        tokenizer, most = self._network.tokens.tokenizer, self._prompt_tokens
        if not isinstance(case, Question):
            return encode_prompt(tokenizer, case.schema, most)
        prompt = encode_turns(tokenizer, case.instruction, case.turns, "Question")
        if most is not None and len(prompt) > most:
            raise BenchError(
                "prompt", f"it takes {len(prompt)} tokens, and there is room for {most}", "Lower --max-tokens"
            )
        return prompt, False
