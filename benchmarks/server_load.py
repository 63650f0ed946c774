"""Load `constrain serve` with many clients, and compare its throughput with that of one.

    python benchmarks/server_load.py [--model NAME] [--clients 32] [--rounds 3] [--stories]

Every request has a schema of its own. In each round, one client in eight sends a hostile schema, and one in eight
leaves in the middle of its stream. `jsonschema` judges every reply that finishes. A reply is a greedy record of some
40 tokens or, with --stories, a sampled one of about 100 that is mostly free text.
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
import sys
from collections import Counter
from itertools import count
from time import perf_counter

import jsonschema
import openai
import psutil

NAMES = ["Ada", "Alan", "Grace", "Edsger", "Barbara", "Donald", "Frances", "Niklaus"]
CITIES = ["Oslo", "Lima", "Cairo", "Kyoto", "Porto", "Quito", "Dakar", "Perth"]
HOSTILE = [
    lambda n: {"type": "object", "patternProperties": {f"{each}{n}": {"minimum": each} for each in range(40)}},
    lambda n: {"type": "string", "pattern": f"^[ab]*a[ab]{{{24 + n % 9}}}$", "minLength": 3000 + n},
    lambda n: {"enum": [f"{n}-{each}" for each in range(150_000)]},
    lambda n: {"allOf": [{"oneOf": [{"required": [f"{n}{k}"]}, {"required": [f"{n}{k + 1}"]}]} for k in range(300)]},
]
numbers = count()


def ordinary(number: int, is_story: bool) -> tuple[str, dict]:
    draws = random.Random(number)
    properties = {
        "name": {"type": "string", "maxLength": 20 + number},
        "age": {"type": "integer", "minimum": 0, "maximum": 120 + number},
        "city": {"enum": draws.sample(CITIES, len(CITIES))},
        "greeting": {"type": "string"},
    }
    text = f"Greet {draws.choice(NAMES)}, who is {draws.randint(20, 90)} and lives in {draws.choice(CITIES)}."
    if is_story:
        text, properties["story"] = f"{text} Then tell a story about them.", {"type": "string", "minLength": 250}
    return text, {"type": "object", "properties": properties, "required": list(properties)}


async def request(client: openai.AsyncOpenAI, kind: str, is_story: bool, tally: Counter) -> None:
    number = next(numbers)
    text, schema = ordinary(number, is_story)
    if kind == "hostile":
        schema = HOSTILE[tally["hostile"] % len(HOSTILE)](number)
    tally[kind] += 1
    try:
        stream = await client.chat.completions.create(
            model="model",
            messages=[{"role": "user", "content": text}],
            response_format={"type": "json_schema", "json_schema": {"name": "record", "schema": schema}},
            max_tokens=112,
            temperature=0.8 * is_story,
            seed=number,
            stream=True,
            stream_options={"include_usage": True},
        )
        reply = ""
        async with stream:
            async for chunk in stream:
                if kind == "leaving":
                    return
                reply += "".join(choice.delta.content or "" for choice in chunk.choices)
    except openai.APIStatusError as error:
        if kind != "hostile":
            raise
        tally[f"refused with {error.status_code}"] += 1
        return
    jsonschema.validate(json.loads(reply), schema)
    tally["valid"] += 1
    tally["tokens"] += chunk.usage.completion_tokens


async def load(
    client: openai.AsyncOpenAI, kinds: list[str], is_story: bool, requests: int = 1
) -> tuple[float, Counter]:
    """Each client sends its requests one after another. The clock stops when the ordinary ones are answered."""
    tally, began = Counter(), perf_counter()

    async def one_client(kind: str) -> float:
        for _ in range(requests):
            await request(client, kind, is_story, tally)
        return perf_counter() - began if kind == "ordinary" else 0

    seconds = max(await asyncio.gather(*map(one_client, kinds)))
    return tally["tokens"] / seconds, tally


async def measure(address: str, server: psutil.Process, options: argparse.Namespace) -> None:
    client = openai.AsyncOpenAI(base_url=address, api_key="none", max_retries=0)
    await load(client, ["ordinary"], False)
    kinds = [{0: "hostile", 1: "leaving"}.get(index % 8, "ordinary") for index in range(options.clients)]
    for _ in range(options.rounds):
        alone, _ = await load(client, ["ordinary"], options.stories, 2 if options.stories else 5)
        megabytes = server.memory_info().rss >> 20
        together, tally = await load(client, kinds, options.stories)
        print(f"tokens a second: {alone:.1f} alone, {together:.1f} together, ratio {together / alone:.2f}")
        print(f"  {megabytes} MB before, {server.memory_info().rss >> 20} after; {dict(tally)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stories", action="store_true")
    options, for_server = parser.parse_known_args()
    command = [sys.executable, "-m", "constrain", "serve", options.model, "--port=0", "--name=model", *for_server]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            asyncio.run(measure(address, psutil.Process(server.pid), options))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
