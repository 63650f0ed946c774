"""Texts for `grammars.py`: JSON documents, a small SQL grammar, and declarations from real sources.

SynCode's grammars cover parts of C, Go and Java, and take few files whole.
"""

import json
import random
import re
from pathlib import Path

JSON = (Path(__file__).parent.parent / "grammars" / "json.lark").read_text(encoding="utf-8")

SQL = r"""
start: select ";"?
select: core (("union"i "all"i? | "intersect"i | "except"i) core)* order_by? limit?
core: "select"i "distinct"i? result ("," result)* "from"i tables ["where"i expression] group_by?
result: "*" | expression ["as"i NAME]
group_by: "group"i "by"i expressions ["having"i expression]
order_by: "order"i "by"i ordering ("," ordering)*
ordering: expression ("asc"i | "desc"i)?
limit: "limit"i NUMBER
tables: table ("," table | ("left"i | "inner"i)? "join"i table ["on"i expression])*
table: (NAME | "(" select ")") ["as"i NAME]
expressions: expression ("," expression)*
expression: test (("and"i | "or"i) test)*
test: "not"i? sum comparison?
comparison: ("=" | "!=" | "<>" | "<" | "<=" | ">" | ">=" | "not"i? "like"i) sum
          | "between"i sum "and"i sum
          | "not"i? "in"i "(" (select | expressions) ")"
          | "is"i "not"i? "null"i
sum: operand (("+" | "-" | "*" | "/") operand)*
operand: "-"? NUMBER | STRING | NAME ["." NAME] | NAME "(" ("*" | "distinct"i? expressions) ")"
       | "(" (select | expression) ")"
NAME: /[A-Za-z_][A-Za-z0-9_]*/
NUMBER: /[0-9]+(\.[0-9]+)?/
STRING: /'[^']*'/ | /"[^"]*"/
%ignore /[ \t\r\n]+/
"""

WORDS = ["id", "name", "city", "price", "tags", "Zürich", "order", "total", "status", "shipped"]
WORDS += ["note", "first", "last", "東京", "items", "count", "the", "of", "a"]

DECLARATION = re.compile(r"^[A-Za-z](?:[^;{}#/\n]|\n(?!\n))*\{(?s:.*?)^\}\n", re.MULTILINE)
"""From a header at the margin, which opens a brace, to the first closing brace at the margin."""
COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
PACKAGE = re.compile(r"^package \w+\n", re.MULTILINE)
LENGTHS = range(100, 3001)


def random_value(rng: random.Random, depth: int) -> object:
    kind = rng.randrange(7 if depth else 4)
    if kind < 2:
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 6))) + rng.choice(["", "", "", ".", "\n", '"'])
    if kind == 2:
        return rng.choice([rng.randint(-50, 100_000), round(rng.uniform(0, 1000), 2)])
    if kind == 3:
        return rng.choice([True, False, None])
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 4))]
    return random_object(rng, depth - 1)


def random_object(rng: random.Random, depth: int) -> dict[str, object]:
    return {key: random_value(rng, depth) for key in rng.sample(WORDS, rng.randint(2, 5))}


def documents():
    rng = random.Random(0)
    return [json.dumps(random_object(rng, 3), ensure_ascii=False, indent=indent) for indent in [None, 2] * 12]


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
