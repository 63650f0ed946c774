"""Time masks on grammars, small and large, beside llguidance's, on the Llama 3 vocabulary.

    python benchmarks/grammars.py GRAMMARS QUERIES.txt SOURCES [--only go,java] [--budget] [--runs 3]

GRAMMARS is the folder syncode/parsers/grammars of the `syncode` package. QUERIES.txt has one SQL query a line, such as
those of Spider. SOURCES is a folder with .c, .go and .java files at any depth: their top-level declarations are
shuffled, and the first that the grammar accepts are taken, until they have `--tokens` tokens. The Python texts are
modules of the standard library. Only the texts that both engines take are counted. It needs llguidance and
llama-models, and a system that can fork.

Each run is a new process that has the vocabulary and has read one tiny grammar. The first mask is the time from the
grammar's text to one filled row. A later mask is one fill and one advance, first visits included. Times are of the
processor, and each figure is the median of the runs. The last column is the slowest mask once the pauses of Python's
cycle collector are taken out: a full collection walks all of the process's objects, whoever made them.
"""

import argparse
import multiprocessing
import os
import random
import re
from pathlib import Path
from time import thread_time

os.environ["RAYON_NUM_THREADS"] = "1"

import lark
import llguidance
import numpy as np
from collector import Collector
from grammar_cases import JSON, SQL, declarations, documents
from llama_models.llama3.tokenizer import Tokenizer
from llguidance.tiktoken import lltokenizer_from_encoding

import constrain
from tokenizer_index import Vocabulary
from tokenizer_index.vocabulary import byte_vocabulary

MODULES = ["bisect", "colorsys", "fnmatch", "glob", "heapq", "shlex"]
DISTANT_BUDGET = 100_000
TINY = 'start: "(" start ")" | /[0-9]+/'

COMMENT = r"\/\*([^*]|\*+[^*\/])*\*+\/"
WITHOUT_LAZY_REPEATS = {  # llguidance reads a lazy repeat as a greedy one. These say the same in a way that it follows.
    '".*?"': r'"[^"\n]*"',
    "`.*?`": r"`[^`\n]*`",
    r"\/\*(.|\n)*?\*\/": COMMENT,
    r"\/\*[\s\S]*?\*\/": COMMENT,
}


def cases(folder, queries):
    """For each name: the grammar, our options for it, whether llguidance reads it, and texts or their language."""

    def read(path):
        return path.read_text(encoding="utf-8")

    python = [read(Path(os.__file__).parent / f"{name}.py") for name in MODULES]
    sql = random.Random(0).sample(read(queries).splitlines(), 120)
    larks = read(Path(lark.__file__).parent / "grammars" / "python.lark")
    return {
        "small-json": (JSON, {}, True, documents()),
        "small-sql": (SQL, {}, True, sql),
        **{name: (read(folder / f"{name}.lark"), {}, True, name) for name in ("c", "go", "java")},
        "sql": (read(folder / "sql.lark"), {}, True, sql),
        "python": (read(folder / "python.lark"), {"indentation": True}, False, python),
        "lark-python": (larks, {"indentation": True, "start": "file_input"}, False, python),
        "bundled-python": ("python", None, False, python),
        "bundled-sql": ("sql", None, False, sql),
        "bundled-c": ("c", None, False, "c"),
    }


def grammar_of(source, options):
    return constrain.bundled(source) if options is None else constrain.Lark(source, **options)


def programs(source, options, folder, language, encoding, most_tokens):
    by_bytes = constrain.compile(grammar_of(source, options), byte_vocabulary())
    texts, tokens = [], 0
    for text in (found := declarations(folder, language)):
        if all(map(by_bytes.matcher().advance, [*text.encode(), *by_bytes.vocabulary.eos_ids])):
            texts.append(text)
            if (tokens := tokens + len(encoding.encode_ordinary(text))) >= most_tokens:
                break
    if not texts:
        raise ValueError(f"{folder} has no .{language} file with a declaration that the grammar accepts")
    tried = found.index(text) + 1
    print(f"{language}: the grammar accepts {len(texts)} of the first {tried} declarations", flush=True)
    return texts


class Ours:
    def __init__(self, encoding, eos, budget):
        self.vocabulary, self.budget = Vocabulary.from_tiktoken(encoding, eos_ids=[eos]), budget

    def compile(self, source, options, row):
        compiled = constrain.compile(grammar_of(source, options), self.vocabulary)

        def start():
            matcher = compiled.matcher(max_tokens=self.budget)
            return lambda: matcher.fill_bitmask(row), matcher.advance

        return start


class Llguidance:
    def __init__(self, encoding, eos):
        self.vocabulary = lltokenizer_from_encoding(encoding, eos_token=eos)

    def compile(self, source, _, row):
        source = re.sub(r"(?m)^(\w+)\.\d+", r"\1", source)  # It refuses priorities, which only longest match heeds.
        for lazy, plain in WITHOUT_LAZY_REPEATS.items():
            source = source.replace(lazy, plain)
        limits = llguidance.LLParserLimits(step_max_items=10**7)  # The Go grammar needs more than its default.
        first = llguidance.LLMatcher(
            self.vocabulary, llguidance.grammar_from("lark", source), log_level=0, limits=limits
        )
        if first.is_error():
            raise ValueError(first.get_error().partition("\n")[0])
        address, size = row.ctypes.data, row.nbytes

        def start():
            matcher = first.deep_copy()
            return lambda: matcher.unsafe_compute_mask_ptr(address, size), matcher.consume_token

        return start


def replay(start, tokens, row):
    """The time of each token, with and without the collector's share. None if a token is refused."""
    (fill, advance), times = start(), []
    for token in tokens:
        collecting, began = Collector.seconds, thread_time()
        fill()
        if not (int(row[token >> 5]) >> (token & 31) & 1 and advance(token)):
            return None
        seconds = thread_time() - began
        times += seconds, seconds - (Collector.seconds - collecting)
    return np.reshape(times, (-1, 2))


def measure(engine, source, options, texts, row):
    """The time to the first mask, and the times of each text."""
    began = thread_time()
    start = engine.compile(source, options, row)
    start()[0]()
    return thread_time() - began, [replay(start, tokens, row) for tokens in texts]


def in_new_process(function, *arguments):
    def run():
        try:
            sender.send(function(*arguments))
        except ValueError as error:
            print(f"  refused: {error}", flush=True)
            sender.send(None)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result


def figures(runs, kept):
    """The first mask, and the mean, 99th percentile and slowest of the others, in milliseconds."""
    rows = []
    for first, times in runs:
        masks, own = np.concatenate([times[number] for number in kept]).T
        rows.append([first, masks.mean(), np.percentile(masks, 99), masks.max(), own.max()])
    return 1e3 * np.median(rows, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grammars", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--tokens", type=int, default=5000, help="of each of C, Go and Java")
    parser.add_argument("--only", help="names of grammars, with commas between them")
    parser.add_argument("--budget", action="store_true", help=f"give our matchers max_tokens={DISTANT_BUDGET}")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    chosen = cases(arguments.grammars, arguments.queries)
    if arguments.only:
        chosen = {name: chosen[name] for name in arguments.only.split(",")}

    tokenizer = Tokenizer.get_instance()
    encoding, eos = tokenizer.model, tokenizer.eos_id
    ours, theirs = Ours(encoding, eos, DISTANT_BUDGET if arguments.budget else None), Llguidance(encoding, eos)
    row = np.zeros(ours.vocabulary.bitmask_words, np.int32)
    for engine in ours, theirs:
        measure(engine, TINY, {}, [encoding.encode("((1))")], row)

    print(f"{'milliseconds':28}{'first mask':>11}{'mean':>11}{'99th':>11}{'slowest':>11}{'less gc':>11}")
    for name, (source, options, has_peer, texts) in chosen.items():
        if isinstance(texts, str):  # In a process of its own, so that the runs find no cache warm.
            texts = in_new_process(programs, source, options, arguments.sources, texts, encoding, arguments.tokens)
            if texts is None:
                continue
        encoded = [[*encoding.encode_ordinary(text), eos] for text in texts]
        results = {}
        for engine in [ours, theirs] if has_peer else [ours]:
            runs = [in_new_process(measure, engine, source, options, encoded, row) for _ in range(arguments.runs)]
            if all(runs):
                results["  llguidance" if engine is theirs else "  ours"] = runs
        kept = [
            number for number in range(len(texts)) if all(runs[0][1][number] is not None for runs in results.values())
        ]
        print(f"{name}: {len(kept)} of {len(texts)} texts, {sum(len(encoded[number]) for number in kept)} tokens")
        lines = {label: figures(runs, kept) for label, runs in results.items() if kept}
        if len(lines) == 2:
            lines["  ratio"] = np.divide(*lines.values())
        for label, line in lines.items():
            print(f"{label:28}" + "".join(f"{figure:11.3f}" for figure in line), flush=True)


if __name__ == "__main__":
    main()
