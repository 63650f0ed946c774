"""Top-level declarations from a folder of C, Go and Java sources.

SynCode's grammars cover parts of these languages, and take few files whole.
"""

import random
import re

DECLARATION = re.compile(r"^[A-Za-z](?:[^;{}#/\n]|\n(?!\n))*\{(?s:.*?)^\}\n", re.MULTILINE)
"""From a header at the margin, which opens a brace, to the first closing brace at the margin."""
COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
PACKAGE = re.compile(r"^package \w+\n", re.MULTILINE)
LENGTHS = range(100, 3001)


def declarations(folder, language):
    """The distinct ones of 100 to 3,000 characters, at most a quarter of them in comments, in a seeded order.

    In Go, each comes after its file's package clause, which the grammar demands.
    """
    found = set()
    for path in folder.rglob(f"*.{language}"):
        source = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
        clause = PACKAGE.search(source) if language == "go" else None
        for text in DECLARATION.findall(source):
            if len(text) in LENGTHS and 4 * sum(map(len, COMMENT.findall(text))) <= len(text):
                found.add(f"{clause[0]}\n{text}" if clause else text)
    return random.Random(0).sample(sorted(found), len(found))
