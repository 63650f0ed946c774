"""Each bundled grammar against the program that would read its texts."""

import ast
import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import constrain
from support.grammars import language, random_text, word_vocabulary
from support.reference import checked_walk

GRAMMARS = Path(__file__).parents[2] / "grammars"
SYNTAX_ERROR = re.compile(
    "syntax error|unrecognized token|incomplete input|parser stack|one statement|should come after"
)


def vocabulary_for(name, more):
    strings = re.findall(r'(?<= )"([^"\s\\]+)"|(?<=[(\[])"([^"\s\\]+)"', (GRAMMARS / f"{name}.lark").read_text())
    return word_vocabulary([*sorted({one or other for one, other in strings}), *more])


def walks(grammar, vocabulary, count, longest):
    compiled, rng = constrain.compile(grammar, vocabulary), random.Random(0)
    checked_walk(grammar, vocabulary, rng, 25)
    return [random_text(compiled, rng, rng.randint(0, longest)) for _ in range(count)]


def test_json_walks_are_json():
    vocabulary = vocabulary_for("json", ['"a"', '"é', '\\"', '"', "-1.5", "e3", "},", '":', "[[", "\\u00e9"])
    for text in walks(constrain.bundled("json"), vocabulary, 200, 30):
        json.loads(text)


def test_arithmetic_walks_are_python():
    for text in walks(constrain.bundled("arithmetic"), vocabulary_for("arithmetic", ["0", "12", ".5", "))"]), 200, 30):
        ast.parse(text.strip(), mode="eval")


def sqlite_error(connection, query):
    try:
        connection.execute(f"EXPLAIN {query}")
    except sqlite3.Error as error:
        return str(error)
    return ""


def test_sqlite_finds_no_syntax_error_in_walks():
    vocabulary = vocabulary_for("sql", ["t", "x", "1", "2.5", "e", "'s'", '"q"', "`", "]", "-", "count", "key", "if"])
    with closing(sqlite3.connect(":memory:")) as connection:
        assert SYNTAX_ERROR.search(sqlite_error(connection, "select from"))
        for query in walks(constrain.bundled("sql"), vocabulary, 1000, 40):
            assert not SYNTAX_ERROR.search(sqlite_error(connection, query)), query


def test_sql_takes_the_spider_queries():
    if not (folder := os.environ.get("CONSTRAIN_TEST_DATA")):
        pytest.skip("set CONSTRAIN_TEST_DATA to a folder that holds spider-queries.txt")
    takes = language(constrain.bundled("sql"))
    queries = Path(folder, "spider-queries.txt").read_text(encoding="utf-8").splitlines()
    assert len(queries) > 200
    assert [query for query in queries if not takes(query)] == []


@pytest.mark.parametrize(
    "query", ["SELECTname FROM t", "SELECT aFROM t x", "SELECT from FROM t", "SELECT 1a", "SELECT 1--1", "ſelect 1"]
)
def test_sql_reads_words_as_sqlite_does(query):
    assert not language(constrain.bundled("sql"))(query)


def test_a_query_ends_soon_after_its_semicolon():
    takes = language(constrain.bundled("sql"))
    assert [rest for rest in ["", "\n", "\r\n", " ", "\n\n"] if takes(f"SELECT 1 ;{rest}")] == ["", "\n", "\r\n"]
    assert language(constrain.bundled("sql") + "\n\nDone")("SELECT 1;\n\nDone")


@pytest.fixture
def shop():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("""
            CREATE TABLE users (id INTEGER PRIMARY KEY AUTOINCREMENT, name, "first name", "größe", "a""b/\\");
            CREATE TABLE "order" (id, user_id, total);
        """)
        yield connection


def test_sql_can_be_limited_to_a_database(shop):
    takes = language(constrain.bundled("sql", database=shop))
    for query in [
        'SELECT T1.name, sum(o.total) AS spent FROM users AS T1 JOIN "order" o ON o.user_id = T1.id GROUP BY NAME',
        'select users."first name", "größe", "a""b/\\" from USERS',
    ]:
        assert takes(query)
        assert not sqlite_error(shop, query)
    for query in [
        "age FROM users",
        "id FROM user",
        "id FROM order",
        "idFROM users",
        "seq FROM sqlite_sequence",
        "f(1)",
    ]:
        assert not takes(f"SELECT {query}")
    assert language(constrain.bundled("sql", database={"t": ["a"]}))("SELECT a FROM t")


def test_a_broken_view_is_left_out_and_a_closed_database_is_named(shop):
    shop.executescript("CREATE TABLE gone (id); CREATE VIEW stale AS SELECT id FROM gone; DROP TABLE gone")
    takes = language(constrain.bundled("sql", database=shop))
    assert (takes("SELECT id FROM users"), takes("SELECT id FROM stale")) == (True, False)
    shop.close()
    with pytest.raises(constrain.InvalidError, match="closed database"):
        constrain.bundled("sql", database=shop)


def test_walks_over_a_database_name_no_other_table(shop):
    vocabulary = vocabulary_for("sql", ["users", '"order"', "id", "name", "T1", "1", "'s'", "count"])
    for query in walks(constrain.bundled("sql", database=shop), vocabulary, 60, 30):
        error = sqlite_error(shop, query)
        assert not SYNTAX_ERROR.search(error), (query, error)
        if missing := re.match("no such table: (.*)", error):
            assert re.search(rf'(?i){missing[1]}"?\s*\.\s*\*', query), query  # A qualifier that FROM lacks.


C_PROGRAM = r"""#include <stdio.h>
struct point { int x, y; struct point *next; };
enum colour { RED, GREEN = 2 };
static const char *names[] = { "a\n", "b" "c" }; // Names.
int apply(int (*f)(int), size_t n);
int main(int argc, char **argv) {
    unsigned long total = 0x1Fu; /* so far */
    for (int i = 0; i < argc; i++) if (argv[i][0] == '-') continue; else total += (unsigned long)i * 2.5e3f;
    switch (total % 3) { case 0: break; default: goto end; }
    do { total >>= 1; } while (total && !argv);
end:
    printf("%lu\n", total ? sizeof(struct point) : -total / *names[0]);
    return 0;
}
"""


def test_c_takes_a_program_and_refuses_its_faults():
    takes = language(constrain.bundled("c"))
    assert takes(C_PROGRAM)
    for right, wrong in [("int main", "intmain"), ("0;\n}", "0\n}"), ("int i", "int if"), ("/ *", "/*"), ("1Fu", "1G")]:
        assert not takes(C_PROGRAM.replace(right, wrong)), wrong


def test_gcc_finds_no_syntax_error_in_walks(tmp_path):
    vocabulary = vocabulary_for("c", ["x", "y", "1", "2.5", "'c'", '"s"', "/", "size_t", "\n", "*/", "int f(){", ";"])
    texts = walks(constrain.bundled("c"), vocabulary, 100, 40)
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    takes = language(constrain.bundled("c"))
    prelude = "typedef int bool, FILE, size_t;" + "".join(f"typedef int int{n}_t, uint{n}_t;" for n in (8, 16, 32, 64))
    for number, text in enumerate([*texts, "int f() { return 1 }"]):
        # gcc guesses that an undeclared name is a type, and would then misread what follows it.
        names = [name for name in set(re.findall(r"(?a)\b[^\W\d]\w*", text)) if takes(f"int x = {name};")]
        declared = "".join(f"int {name};" for name in names)
        program = f"{prelude}{declared}\n{re.sub('(?m)^#include.*', '', text)}"
        (tmp_path / f"{number}.c").write_text(program, encoding="utf-8")
    command = ["gcc", "-fsyntax-only", "-w", "-std=gnu99", *sorted(path.name for path in tmp_path.iterdir())]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, env={**os.environ, "LC_ALL": "C"}, check=False)
    faults = re.findall(
        r"(?m)^(\d+)\.c:\S+ error: ((?:expected|stray|missing term|invalid suffix).*)",
        report.stderr.decode(errors="replace"),
    )
    assert [(texts[int(number)], fault) for number, fault in faults if int(number) < len(texts)] == []
    assert faults


def test_bad_requests_are_named():
    for name, database, message in [
        ("cobol", None, "Use one of arithmetic, c, json, python, sql"),
        ("json", {"t": ["a"]}, "has no tables"),
        ("sql", {}, "no table with a column"),
        ("sql", {"t": "abc"}, "one string"),
        ("sql", {"t": None}, "not a list"),
        ("sql", "shop.db", r"sqlite3\.connect"),
    ]:
        with pytest.raises(constrain.InvalidError, match=message):
            constrain.bundled(name, database=database)
