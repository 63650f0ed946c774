"""Feed labelled texts through an engine, token by token, as MaskBench does.

A text is accepted if every token, and then EOS, is in the mask before it. A mask time is one fill and one
advance. First visits count: nothing of a schema is warmed up.
"""

import json
from collections.abc import Iterator
from time import perf_counter_ns
from typing import Any

from jsonschemabench import engines
from jsonschemabench.cases import Case
from jsonschemabench.engines.protocol import Cursor, Engine, RefusedError
from jsonschemabench.errors import BenchError, describe
from jsonschemabench.tokens import Tokens
from jsonschemabench.worker import Row

WARM_UP = Case("", "", '{"type": "object"}', ((True, '{"a": ["b", 1.5, null]}'),))


class Replay:
    def __init__(self, engine: str, tokenizer: str, spare_tokens: int | None = None, **options: Any) -> None:
        """With `spare_tokens`, only valid texts are fed, under a budget of the longest and that many more."""
        try:
            tokens = Tokens.load(tokenizer)
        except (OSError, ValueError) as error:
            remedy = "Name llama3, bytes, a hub id or a folder"
            raise BenchError("--tokenizer", f"{tokenizer} cannot be loaded ({describe(error)})", remedy) from None
        if tokens.encode(WARM_UP.texts[0][1]) is None:
            raise BenchError("--tokenizer", f"{tokenizer} cannot spell JSON", "Use one with a token for every byte")
        self._spare_tokens = spare_tokens
        self._engine = engines.create(engine, tokens, **options)
        if self._engine.needs_warm_up:
            list(self(WARM_UP))

    def __call__(self, case: Case) -> Iterator[Row]:
        engine, schema = self._engine, json.loads(case.schema)
        texts = {
            number: (valid, engine.tokens.encode(text))
            for number, (valid, text) in enumerate(case.texts)
            if valid or self._spare_tokens is None
        }
        if self._spare_tokens is not None and texts:
            engine.max_tokens = max([len(ids or ()) for _, ids in texts.values()]) + self._spare_tokens
        else:
            engine.max_tokens = None
        began = perf_counter_ns()
        try:
            start = engine.compile(schema, case.draft)
        except RefusedError as error:
            # To say that no text is valid is the right answer where none is.
            is_right = engine.unsatisfiable.search(str(error)) and not any(valid for valid, _ in case.texts)
            yield {"status": "pass" if is_right else "refused", "detail": str(error)}
            return
        start().fill()
        first_ns = perf_counter_ns() - began

        mask_ns: list[int] = []
        wrong: dict[str, list[int]] = {"accepts_invalid": [], "rejects_valid": []}
        for number, (valid, ids) in texts.items():
            if ids is None:
                raise ValueError(f"the tokenizer does not give text {number} back as it was")
            if _accepts(engine, start(), ids, mask_ns) != valid:
                wrong["rejects_valid" if valid else "accepts_invalid"].append(number)
        status = next((fault for fault, numbers in wrong.items() if numbers), "pass")
        yield {"status": status, **wrong, "first_ns": first_ns, "mask_ns": mask_ns}


def _accepts(engine: Engine, cursor: Cursor, ids: list[int], mask_ns: list[int]) -> bool:
    fill, advance, now = cursor.fill, cursor.advance, perf_counter_ns
    for token in ids if cursor.may_end else [*ids, engine.tokens.eos]:
        began = now()
        fill()
        filled = now()
        if not engine.allows(token):
            mask_ns.append(filled - began)
            return False
        resumed = now()
        moved = advance(token)
        mask_ns.append(now() - resumed + filled - began)
        if not moved:
            raise ValueError(f"the mask allowed token {token}, and the engine then refused it")
    return cursor.may_end is None or cursor.may_end()
