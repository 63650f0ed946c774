import asyncio
import time

import numpy as np
import pytest

import constrain
from constrain import Regex, agenerate, agenerate_json, astream
from constrain.decoders import Beam, Sample
from support.scripted_models import BYTES, wanting
from support.tiny_models import tiny_network, tiny_tokenizer


def test_fifty_calls_are_a_batch_and_each_is_what_it_would_be_alone():
    model, passes = constrain.load(tiny_network(), tiny_tokenizer()), []
    model.network.register_forward_hook(lambda *_: passes.append(1))
    calls = [
        {"constraint": Regex(f"[a-z]{{{8 + seed % 5}}}"), "prompt": f"{seed}", "decoder": Sample(), "seed": seed}
        for seed in range(49)
    ] + [{"constraint": Regex("[ab]{4}"), "prompt": "a", "decoder": Beam(2)}]
    alone = [constrain.generate(model, **call) for call in calls]
    passes_alone = len(passes)

    async def together():
        return await asyncio.gather(*[agenerate(model, **call) for call in calls])

    assert [each.token_ids for each in asyncio.run(together())] == [each.token_ids for each in alone]
    assert len(passes) - passes_alone < passes_alone / 2


def test_values_streams_warnings_and_errors():
    async def main():
        model = wanting('["één", "twee"]')
        assert await agenerate_json(model, list[str]) == ["één", "twee"]
        assert [piece async for piece in astream(model, list[str])] == list(constrain.stream(model, list[str]))
        with pytest.warns(constrain.BudgetWarning):
            assert await agenerate_json(model, list[str], max_tokens=6) == ["é"]
        with pytest.raises(constrain.OutputError):
            [piece async for piece in astream(model, list[str], max_tokens=6, on_budget="raise")]
        with pytest.raises(constrain.BudgetError):
            await agenerate(model, list[str], max_tokens=1)
        with pytest.raises(TypeError, match="temperature: there is no such option"):
            await agenerate(model, list[str], temperature=1)

    asyncio.run(main())


def test_a_cancelled_call_stops_and_a_failing_one_fails_alone():
    asked = []

    def logits(ids):
        asked.append(ids[0])
        time.sleep(0.001)
        return np.zeros(len(BYTES)) if ids[0] else 1 / 0

    async def main():
        model = constrain.FunctionModel(BYTES, logits)
        long, short, bad = (asyncio.create_task(agenerate(model, Regex(f"a{{{n}}}"), [n % 7])) for n in (1000, 5, 7))
        assert (await short).text == "aaaaa"
        long.cancel()
        assert [type(each) for each in await asyncio.gather(long, bad, return_exceptions=True)] == [
            asyncio.CancelledError,
            ZeroDivisionError,
        ]
        await agenerate(model, Regex("a{9}"), [1])
        before = asked.count(6)
        await agenerate(model, Regex("a{9}"), [1])
        assert asked.count(6) == before < 1000

    asyncio.run(main())
