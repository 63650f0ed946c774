"""`constrain extract` and `constrain evaluate`, on files as people save them."""

import csv
import datetime as dt
import json
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet
from typer.testing import CliRunner

from constrain.cli import app, extraction_work
from extraction.readers import DATE, NUMBER, STRING, believing, by_pattern, record

SCHEMA = record(city=STRING, price=NUMBER, day=DATE, code=STRING)
CLEAN = 'id,text,note\n007,"To Köln, for 1.234,50",-5\n008,"Oslo on\n7 June 2023",a;b\n009,=SUM(A1) in Lima,@home\n'
BELIEFS = by_pattern(city="Köln|Oslo|Lima", price=r"\d\.\d+,\d+", day=r"7 June 2023", code=r"=SUM\(A1\)")


@pytest.fixture(autouse=True)
def asked(tmp_path, monkeypatch):
    """The texts that the model has been shown. It is interrupted by one that says so."""
    texts = set()

    def beliefs(text):
        texts.add(text)
        if "interrupt" in text and not Path("resumed").exists():
            raise KeyboardInterrupt
        return BELIEFS(text)

    monkeypatch.setattr(extraction_work, "load_model", lambda *_, **__: believing(beliefs))
    monkeypatch.chdir(tmp_path)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("in.csv").write_text(CLEAN, encoding="utf-8")
    return texts


def run(options, status=0, command="extract", stdin=None):
    result = CliRunner().invoke(app, [command, "schema.json", *options.split()], stdin, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def rows_of(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_csv_keeps_its_columns_and_no_cell_is_a_formula():
    assert run("--input in.csv --column text --output out.csv --review out.html").stderr == "3 rows: 3 extracted\n"
    names = "id", "text", "note", "city", "price", "day", "code", "error"
    assert [[row[name] for name in names] for row in rows_of("out.csv")] == [
        ["007", "To Köln, for 1.234,50", "-5", "Köln", "1234.5", "", "", ""],
        ["008", "Oslo on\n7 June 2023", "a;b", "Oslo", "", "2023-06-07", "", ""],
        ["009", "'=SUM(A1) in Lima", "'@home", "Lima", "", "", "'=SUM(A1)", ""],
    ]
    assert 0.9 < float(rows_of("out.csv")[0]["city.probability"]) <= 1
    assert 'data-name="city">Köln</mark>' in Path("out.html").read_text(encoding="utf-8")


def resaved(separator, before="", after=""):
    lines = csv.reader(CLEAN.splitlines(keepends=True))
    quoted = [separator.join(f'"{cell}"' if {*cell} & {separator, "\n"} else cell for cell in line) for line in lines]
    return before + "".join(f"{line}{after}\r\n" for line in quoted)


@pytest.mark.parametrize(
    "data",
    [
        resaved(";").encode("utf-8-sig"),
        resaved("\t").encode("utf-16"),
        resaved(";", "sep=;\r\n").encode(),
        resaved(",", "Trips in June,,\r\n,,\r\n").encode(),
        resaved(";", "Text\n\n").encode(),
        resaved(",", after=",,\r\n,,,,").encode(),
        CLEAN.replace("id,text,note", "id, text ,note").encode(),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same(data):
    Path("saved.CSV").write_bytes(data)
    assert run("--input saved.CSV --column TEXT").stdout == run("--input in.csv").stdout


def test_one_column_needs_no_quotes_and_standard_input_is_read():
    lines = run("--input -", stdin="text\nOslo, then home\nLima; or not\n").stdout.splitlines()
    assert [row[:2] for row in csv.reader(lines[1:])] == [["Oslo, then home", "Oslo"], ["Lima; or not", "Lima"]]


def test_another_encoding_is_named_not_guessed():
    Path("old.csv").write_bytes(CLEAN.encode("cp1252"))
    assert "old.csv, line 2: this is not UTF-8" in run("--input old.csv", 2).stderr
    assert run("--input old.csv --encoding cp1252").stdout == run("--input in.csv").stdout


def test_json_lines_and_parquet_keep_their_types():
    line = '{"id": 0.10000000000000000000001, "city": [1], "text": "To Oslo", "score": NaN}'
    Path("in.jsonl").write_text(f"{line}\n")
    run("--input in.jsonl --output out.jsonl")
    kept = line.replace("NaN}", 'null, "extracted.city": "Oslo"')
    assert Path("out.jsonl").read_text().startswith(kept)

    table = pa.table({"n": pa.array([1], pa.int8()), "at": [dt.date(2020, 1, 2)], "text": ["Köln 1.234,50"]})
    parquet.write_table(table, "in.parquet")
    for _ in range(2):
        run("--input in.parquet --output out.parquet")
    found = parquet.read_table("out.parquet")
    assert found.select(table.column_names) == table
    assert found.select(["city", "price"]).to_pylist() == [{"city": "Köln", "price": 1234.5}]
    assert json.loads(run("--input in.parquet").stdout)["at"] == "2020-01-02"


def test_a_bad_row_fails_alone_and_is_tried_again(asked):
    Path("in.csv").write_text("id,text\n1,\n2,NaN\n3,Oslo,extra\n4,Lima\n")
    stderr = run("--input in.csv --output out.csv", 1).stderr
    for row, problem in zip(
        rows_of("out.csv"), ["2: it is empty", "3: it is missing", "4: it has 3 cells"], strict=False
    ):
        assert f"in.csv, line {problem}" in row["error"]
        assert f"in.csv, line {problem}" in stderr
    asked.clear()
    Path("in.csv").write_text("id,text\n1,Köln\n2,Oslo\n3,Oslo too\n4,Lima\n5,Lima again\n", encoding="utf-8")
    assert run("--input in.csv --output out.csv").stderr == "5 rows: 1 extracted before, 4 extracted\n"
    assert "Lima" not in asked
    assert [row["city"] for row in rows_of("out.csv")] == ["Köln", "Oslo", "Oslo", "Lima", "Lima"]


def test_an_interrupted_run_continues(asked):
    Path("in.csv").write_text("text\nOslo\ninterrupt in Lima\nKöln\n", encoding="utf-8")
    assert "Interrupted with 2 of 3 left" in run("--input in.csv --output out.csv", 130).stderr
    assert [row["error"] for row in rows_of("out.csv")] == ["", "not extracted yet", "not extracted yet"]
    Path("resumed").touch()
    asked.clear()
    run("--input in.csv --output out.csv --review a.html")
    assert "Oslo" not in asked
    run("--input in.csv --output whole.csv --review b.html")
    assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert Path("a.html").read_bytes() == Path("b.html").read_bytes()


@pytest.mark.parametrize(
    ("file", "old", "new", "options", "message"),
    [
        ("out.csv", b"a;b,Oslo", b"a;b,Bergen", "", "out.csv, line 3: it has been changed"),
        ("in.csv", b"Oslo", b"Bergen", "", "row 2 answers another prompt"),
        ("schema.json", b"code", b"key", "", "another schema"),
        ("in.csv", b"", b"", "--threshold 0.5", "other examples or options"),
    ],
)
def test_what_would_lose_work_is_refused_until_the_output_is_deleted(file, old, new, options, message):
    run("--input in.csv --output out.csv")
    Path(file).write_bytes(Path(file).read_bytes().replace(old, new))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(f"--input in.csv --output out.csv {options}", 2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    Path("out.csv").unlink()
    assert "3 extracted\n" in run(f"--input in.csv --output out.csv {options}").stderr


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (CLEAN, "--column body", "it has no column 'body'. Name the one with the texts with --column. It has ['id', "),
        ("text,text\na,b\n", "", "2 columns named 'text'"),
        ("id,text\n", "", "it has no rows"),
        ("", "", "it has no rows"),
        ('id,text\n1,"open\n2,b\n', "", "in.csv, line 2: the quotes of this row do not pair up"),
        (CLEAN, "--output in.csv", "is the input"),
        (CLEAN, "--output out.xlsx", "is not known"),
        (CLEAN, "--output no/out.csv", "cannot be written"),
        (CLEAN, "--output other.csv", "this command did not write it"),
        (CLEAN, "--review other.csv", "not the name of a page"),
        (CLEAN, "--locale xx", "'xx' is not known"),
        (CLEAN, "--text Oslo", "one of the two"),
    ],
)
def test_a_bad_call_is_refused_before_any_text_is_read(contents, options, message, asked):
    Path("in.csv").write_text(contents, encoding="utf-8")
    Path("other.csv").write_text("mine")
    assert message in run(f"--input in.csv {options}", 2).stderr
    assert not asked
    assert Path("other.csv").read_text() == "mine"


def test_one_text():
    assert json.loads(run("--text Oslo").stdout) == {"city": "Oslo"}


def test_the_output_can_be_corrected_and_given_back_as_labels():
    run("--input in.csv --output out.csv")
    Path("labels.csv").write_bytes(Path("out.csv").read_bytes().replace(b"@home,Lima", b"@home,in Lima"))
    figures = json.loads(run("--input labels.csv --json --plot curve.svg", command="evaluate").stdout)
    assert [figures["overall"][count] for count in ("found", "labelled", "right")] == [6, 6, 5]
    assert [(each["row"], each["found"]) for each in figures["mistakes"]] == [("labels.csv, line 5", "Lima")]
    assert "<svg" in Path("curve.svg").read_text()
    result = run("--input labels.csv --examples labels.csv", command="evaluate")
    assert "3 of the texts are among the examples" in result.stderr
    assert "all fields  0.83 (" in result.stdout


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", "Text;City;Price;Day;Code\nOslo 1.234,50 7 June 2023;Oslo;1.234,50 €;07.06.2023;\n"),
        (
            "a.csv",
            'text,value\n"Oslo 1.234,50 7 June 2023","{""city"":""Oslo"",""price"":1234.5,""day"":""2023-06-07""}"\n',
        ),
        (
            "a.jsonl",
            '{"text": "Oslo 1.234,50 7 June 2023", "value": {"city": "Oslo", "price": 1234.5, "day": "2023-06-07"}}',
        ),
        ("a.jsonl", '{"text": "Oslo 1.234,50 7 June 2023", "city": "Oslo", "price": 1234.5, "day": "2023-06-07"}'),
    ],
)
def test_labels_in_any_form(name, contents):
    Path(name).write_text(contents, encoding="utf-8")
    scores = json.loads(run(f"--input {name} --json", command="evaluate").stdout)["overall"]
    assert (scores["labelled"], scores["right"]) == (3, 3)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("text,city\nOslo,Oslo\n", "it has no labels for price, day, code"),
        ("text,city,price,day,code\nOslo,,free,,\n", "a.csv, line 2: its value breaks the schema"),
        ("text,city,price,day,code\nOslo,,,03/04/2024,\n", "a.csv, line 2, day: '03/04/2024' may mean"),
    ],
)
def test_bad_labels_are_refused(contents, message):
    Path("a.csv").write_text(contents)
    assert message in run("--input a.csv", 2, "evaluate").stderr
    assert message in run("--input in.csv --examples a.csv", 2).stderr
