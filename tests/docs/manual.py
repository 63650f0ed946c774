"""The pages of the manual, their fenced blocks, and the commands in those."""

import doctest
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    page: str
    line: int  # Of the first line inside the fence.
    language: str
    text: str
    output: str | None = None  # The `text` block that directly follows a Python block.

    def __str__(self):
        return f"{self.page}:{self.line}"


@dataclass
class Command:
    text: str
    output: str | None  # What a `console` block shows after it.

    def pipeline(self):
        """The words of each program that the command runs."""
        words = shlex.shlex(self.text, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        stages = [[]]
        for word in words:
            if word == "|":
                stages.append([])
            else:
                assert word.strip(words.punctuation_chars), f"only pipes can be run, not {word!r}: {self.text}"
                stages[-1].append(word)
        return stages


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return _FENCED.sub("", read(page))


def blocks(page):
    text, found, end = read(page), [], 0
    for fenced in _FENCED.finditer(text):
        language, inside = fenced.groups()
        if language == "text" and found and found[-1].language == "python" and text[end : fenced.start()].isspace():
            assert found[-1].output is None, f"{found[-1]} has two outputs"
            found[-1].output = inside
        else:
            found.append(Block(page, text.count("\n", 0, fenced.start(2)) + 1, language, inside))
        end = fenced.end()
    return found


def commands(block):
    text = block.text.replace("\\\n", "")
    if block.language == "sh":
        return [Command(line, None) for line in text.splitlines() if shlex.split(line, comments=True)]
    if block.language == "console":
        before, *parts = re.split(r"^\$ ", text, flags=re.MULTILINE)
        assert not before, f"{block} does not start with a command"
        return [Command(*part.split("\n", 1)) for part in parts]
    return []


def check_shown(shown, actual, place):
    """Compare what a page shows with what happened. In the page, `...` stands for any text."""
    is_same = doctest.OutputChecker().check_output(shown.rstrip() + "\n", actual.rstrip() + "\n", doctest.ELLIPSIS)
    assert is_same, f"{place} shows\n{shown}\nbut gives\n{actual}"
