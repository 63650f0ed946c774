import json
import re
import shutil

import jsonschema
import pytest
from typer.testing import CliRunner

from constrain import InvalidError, JsonSchema, generate_batch
from constrain.cli import app, results
from constrain.decoders import Sample
from support.tiny_models import tiny_network, tiny_tokenizer

WORD = {"type": "string", "maxLength": 6}
SCHEMA = {"type": "object", "properties": {"word": {"$ref": "word.json"}}, "required": ["word"]}
PROMPTS = ["one", "twö\u2028", [{"role": "user", "content": "three"}], [5, 6], "five"]
LINES = [{"id": "a", "prompt": PROMPTS[0]}, PROMPTS[1], {"messages": PROMPTS[2]}, {"prompt": PROMPTS[3]}, PROMPTS[4]]
SAMPLED = ["--temperature", "1", "--seed", "3", "--batch-size", "3"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    tiny_network().save_pretrained(path)
    tiny_tokenizer().save_pretrained(path)
    return path


class Folder:
    def __init__(self, path, model):
        self.path, self.model, self.input, self.output = path, model, path / "in.jsonl", path / "out.jsonl"
        (path / "schema.json").write_text(json.dumps(SCHEMA))
        (path / "word.json").write_text(json.dumps(WORD))
        self.write_prompts(LINES)

    def write_prompts(self, lines):
        self.input.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), encoding="utf-8")

    def run(self, *options):
        files = ["--model", self.model, "--input", self.input, "--output", self.output]
        arguments = ["json", self.path / "schema.json", "--no-schema-in-prompt", *files, *SAMPLED, *options]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def records(self):
        return [json.loads(line) for line in self.output.read_text(encoding="utf-8").splitlines()]

    def refusal(self, *options):
        before = self.input.read_bytes(), self.output.read_bytes()
        result = self.run(*options)
        assert result.exit_code == 2
        assert (self.input.read_bytes(), self.output.read_bytes()) == before
        return result.stderr


@pytest.fixture
def folder(tmp_path, model):
    return Folder(tmp_path, model)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, model):
    """The results of a run that nothing interrupted."""
    folder = Folder(tmp_path_factory.mktemp("whole"), model)
    result = folder.run()
    assert (result.exit_code, result.stdout, result.stderr.splitlines()[-1]) == (0, "", "5 rows: 5 answered")
    return folder.output.read_bytes()


def test_the_results_are_those_of_generate_batch(folder, whole):
    folder.output.write_bytes(whole)
    schema, options = JsonSchema(folder.path / "schema.json"), {"seed": 3, "schema_in_prompt": False}
    expected = generate_batch(folder.model, schema, PROMPTS, decoder=Sample(), **options)
    records = folder.records()
    assert [(each["row"], each["value"]) for each in records] == [(n, g.value) for n, g in enumerate(expected, 1)]
    assert [record.get("id") for record in records] == ["a", None, None, None, None]
    for record in records:
        jsonschema.validate(record["value"]["word"], WORD)
    assert folder.run("--output", "-").stdout_bytes == whole


def test_an_interrupted_run_continues(folder, whole, monkeypatch):
    add = results.ResultsFile.add

    def add_two(self, record):
        if len(self.records) == 2:
            assert len(folder.records()) == 2  # They are on disk already.
            raise KeyboardInterrupt
        add(self, record)

    with monkeypatch.context() as patched:
        patched.setattr(results.ResultsFile, "add", add_two)
        result = folder.run()
    assert result.exit_code == 130
    assert "3 of 5 left" in result.stderr
    assert "2 answered before, 3 answered" in folder.run().stderr
    assert folder.output.read_bytes() == whole


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda data: b"", 0),
        (lambda data: data[:5], 0),
        (lambda data: data[:-20], 4),
        (lambda data: data[:-1], 5),
        (lambda data: data + data, 5),
        (lambda data: data[: data.index(b"\n")], 1),
        (lambda data: data[: data.index(b"\n") + 4] + bytes(99), 1),
        (lambda data: b"".join(data.splitlines(keepends=True)[::-2]), 3),
        (lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")[:-30], 4),
    ],
)
def test_a_torn_or_edited_file_is_completed(folder, whole, damage, kept):
    folder.output.write_bytes(damage(whole))
    summary = folder.run().stderr.splitlines()[-1]
    assert (f"{kept} answered before" in summary) if kept else (summary == "5 rows: 5 answered")
    assert folder.output.read_bytes() == whole


def test_failed_rows_are_recorded_and_tried_again(folder, whole):
    folder.write_prompts([LINES[0], "x" * 300, {"text": "three"}, 4])
    with folder.input.open("a") as file:
        file.write('\n{"prompt": "fi')
    result = folder.run()
    assert result.exit_code == 1
    assert "in.jsonl, line 2: prompt: it takes 300 tokens" in result.stderr
    errors = [record.get("error", "") for record in folder.records()]
    assert all(map(re.search, ["^$", "context", "line 3.*--field", "line 4", "line 6, column"], errors))
    folder.write_prompts(LINES)
    assert "1 answered before, 4 answered" in folder.run().stderr
    assert folder.output.read_bytes() == whole


def test_forced_endings_are_marked_or_fail(folder):
    assert "with a forced ending" in folder.run("--max-tokens", 9).stderr
    assert {record["finish"] for record in folder.records()} == {"budget"}
    folder.output.unlink()
    assert folder.run("--max-tokens", 9, "--strict").exit_code == 1
    assert all("value" not in record and json.loads(record["text"]) for record in folder.records())


def test_what_may_change_between_runs(folder, whole):
    folder.output.write_bytes(whole)
    moved = shutil.copytree(folder.model, folder.path / "moved")
    (folder.path / "schema.json").write_text(json.dumps(SCHEMA, indent=2))
    folder.write_prompts([*LINES, "six"])
    folder.input.write_bytes(folder.input.read_text(encoding="utf-8").replace("\n", "\r\n\r\n").encode("utf-16"))
    stderr = folder.run("--model", moved, "--seed", 4).stderr
    assert "another decoder, seed" in stderr
    assert "5 answered before, 1 answered" in stderr
    assert folder.output.read_bytes().startswith(whole)


def test_another_input_schema_or_model_is_refused(folder, whole):
    folder.output.write_bytes(whole[:-9])
    folder.write_prompts(LINES[::-1])
    assert "row 1 answers another prompt" in folder.refusal()
    folder.write_prompts(LINES[:2])
    assert "input ends at row 2" in folder.refusal()
    folder.write_prompts(LINES)
    retrained = shutil.copytree(folder.model, folder.path / "retrained")
    tiny_network(seed=1).save_pretrained(retrained)
    assert "another model" in folder.refusal("--model", retrained)
    (folder.path / "word.json").write_text('{"type": "string"}')
    assert "another schema" in folder.refusal()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda data: b"my notes", "did not write it"),
        (lambda data: b'{"row": 1, "value": 2}\n', "did not write it"),
        (lambda data: b"{\n}", "did not write it"),
        (lambda data: bytes(9), "did not write it"),
        (lambda data: data + b"my notes", "line 6: this is not a whole record"),
        (lambda data: data[:30] + b"\n" + data, "line 1: this is not a whole record"),
        (lambda data: data + data.replace(b'"word"', b'"other"'), "line 6: this is a second answer for row 1"),
        (lambda data: data.replace(b'"constrain": 1', b'"constrain": 2'), "format 2"),
        (lambda data: data.decode().encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(folder, whole, contents, message):
    folder.output.write_bytes(contents(whole))
    assert message in folder.refusal()


def test_the_input_and_a_file_in_use_are_left_alone(folder):
    folder.output.hardlink_to(folder.input)
    assert "is the input" in folder.refusal()
    folder.output.unlink()
    before = set(folder.path.iterdir())
    with results.open_results(str(folder.output)) as other_run:
        other_run.save()
        assert "another run" in folder.refusal()
    assert set(folder.path.iterdir()) == {*before, folder.output}


def test_no_other_input_is_written_to(folder):
    (folder.path / "word.json").write_text('{"constrain": 1}')  # It would pass for a torn record.
    folder.output.symlink_to(folder.path / "word.json")
    assert "is the input" in folder.refusal()
    (folder.path / "schema.json").write_text("true")
    assert "is the input" in folder.refusal("--resource", folder.path / "word.json")


def test_a_grammars_imports_are_compared(folder):
    def run():
        files = ["--model", folder.model, "--input", folder.input, "--output", folder.output]
        return CliRunner().invoke(app, list(map(str, ["grammar", folder.path / "main.lark", *files]))).stderr

    (folder.path / "main.lark").write_text("start: A\n%import .letters.A")
    (folder.path / "letters.lark").write_text('A: "a"')
    assert "5 answered" in run()
    (folder.path / "letters.lark").write_text('A: "a"\r\n', encoding="utf-16")
    assert "warning" not in run()
    (folder.path / "letters.lark").write_text('A: "b"')
    assert "another schema, regex or grammar" in run()
    # These are the digests of the constraint and the options that version 0.1.0 wrote.
    records = [record | {"origin": record["origin"].split("-")} for record in folder.records()]
    earlier = [each | {"origin": f"{each['origin'][0]}-b740bc4a1b-{each['origin'][2]}-3283419255"} for each in records]
    folder.output.write_text("".join(json.dumps(record) + "\n" for record in earlier))
    warning, summary = [line for line in run().splitlines() if line.startswith(("warning", "5 rows"))]
    assert "do not record the files that the grammar imports" in warning
    assert summary == "5 rows: 5 answered before"


def test_an_id_is_copied_and_limits_apply(folder):
    folder.input.write_text('{"id": 1e999, "prompt": "one"}')
    assert "--limit size=N" in folder.run("--limit", "size=2").stderr
    assert folder.run().exit_code == 0
    assert '"id": 1e999,' in folder.output.read_text(encoding="utf-8")


def test_a_file_that_appears_while_the_model_loads_is_left_alone(folder, whole):
    with results.open_results(str(folder.output)) as late:
        folder.output.write_bytes(whole)
        with pytest.raises(InvalidError, match="changed, moved or deleted"):
            late.save()
    assert folder.output.read_bytes() == whole


@pytest.mark.parametrize("is_replaced", [True, False])
def test_results_that_are_edited_during_a_run_stop_it(folder, whole, monkeypatch, is_replaced):
    add, first = results.ResultsFile.add, whole.splitlines(keepends=True)[0]

    def edit_and_add(self, record):
        if len(self.records) == 2:
            if is_replaced:
                folder.output.unlink()
            folder.output.write_bytes(first)
        add(self, record)

    with monkeypatch.context() as patched:
        patched.setattr(results.ResultsFile, "add", edit_and_add)
        assert "changed, moved or deleted" in folder.run().stderr
    assert "1 answered before, 4 answered" in folder.run().stderr
    assert folder.output.read_bytes() == whole


def test_an_answer_with_an_endless_number_is_kept(folder, whole):
    folder.output.write_bytes(whole.replace(b'"word"', b'"n": %b, "word"' % (b"7" * 5000)))
    assert "5 answered before" in folder.run().stderr


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("", [], "no prompts"),
        ("What is this?\nAnd this?", [], "line 1, column 1"),
        ('[\n"a",\n"b"\n]', [], "one JSON value on several lines"),
        ('{"text": "a"}', [], "--field"),
        ('{"prompt": "a", "messages": []}', [], "both"),
        ('{"prompt": null}', [], "null is not a text"),
        ('[{"role": "User", "content": "a"}]', [], "the role 'User'"),
        ('[{"role": "user", "text": "a"}]', [], "no text"),
        ('"a"', ["--max-tokens", 2], "shortest known output"),
        ('"a"', ["--prompt", "b"], "single output"),
        ('"a"', ["--output", "."], "not a file"),
        ('"a"', ["--output", "x" * 300], "cannot write"),
        ('"a"', ["--output", "no/such/folder/out.jsonl"], "folder does not exist"),
    ],
)
def test_a_bad_call_creates_no_file(folder, contents, options, message):
    folder.input.write_text(contents)
    result = folder.run(*options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not folder.output.exists()


@pytest.mark.parametrize("command", [["regex", r"\x1b[ab]\n"], ["grammar", r'root ::= "\x1b" [ab] "\n"']])
def test_text_from_standard_input_to_standard_output(model, command):
    arguments = [*command, "--model", str(model), "--input", "-", "--field", "text"]
    lines = CliRunner().invoke(app, arguments, input='{"text": "a"}\n{"text": "b"}').stdout.splitlines()
    assert [json.loads(line)["value"] in ("\x1ba\n", "\x1bb\n") for line in lines] == [True, True]
    assert "\x1b" not in "".join(lines)


def test_a_record_keeps_its_interventions_and_its_explanation(folder):
    assert folder.run("--max-tokens", "13", "--explain").exit_code == 0
    cut = [record for record in folder.records() if record["finish"] == "budget"]
    assert ("/word", "budget") in [(each["path"], each["cause"]) for record in cut for each in record["interventions"]]
    first = folder.records()[0]["contested"][0]
    assert (first["position"], list(first)) == (0, ["position", "removed_mass", "wanted", "probability"])
