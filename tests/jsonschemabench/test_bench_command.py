import json
import sys

import pytest

import constrain
from jsonschemabench import errors
from jsonschemabench.cases import Case
from jsonschemabench.cli import main
from jsonschemabench.replay import Replay


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["jsonschemabench", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_run_is_resumed_extended_and_reported(command, tmp_path):
    masks = "masks --trial --tokenizer bytes --engines"
    assert command(f"{masks} llguidance")[0] == 0
    (path,) = tmp_path.glob("benchmark-results/masks-*.jsonl")
    kept = b"".join(path.read_bytes().splitlines(keepends=True)[:5])
    path.write_bytes(kept + b'{"engine":"llg')

    status, table, notes = command(f"{masks} llguidance,glrmask --failures 9")
    assert status == 0
    assert "after the 4 rows" in notes
    assert "llguidance: refused: logic/toppings" in table
    assert "llguidance / glrmask" in table
    assert path.read_bytes().startswith(kept)
    assert len(path.read_bytes().splitlines()) == 1 + 2 * 9
    assert [plot.read_bytes()[:4] for plot in path.parent.glob("*.png")] == [b"\x89PNG"] * 2

    assert command(f"report {path} --failures 9")[1] == table
    figures = json.loads(command(f"report {path} --json --engines glrmask,llguidance")[1])
    assert list(figures["ratios"]) == ["glrmask / llguidance"]
    assert figures["counts"]["llguidance"]["records"]["pass"] == 3

    path.write_bytes(path.read_bytes().replace(b'"engine_version":"', b'"engine_version":"old'))
    assert "begun with llguidance old" in command(f"{masks} llguidance")[2]


def test_serving_feeds_valid_texts_under_a_budget_and_is_not_mixed_with_other_runs(command, tmp_path, monkeypatch):
    assert command("masks --trial --tokenizer bytes --serving --output served.jsonl")[0] == 0
    assert "spare_tokens" in command("masks --trial --tokenizer bytes --output served.jsonl")[2]

    budgets, matcher = [], constrain.CompiledConstraint.matcher
    replay = Replay("constrain", "bytes", spare_tokens=3, generating=True)
    monkeypatch.setattr(
        constrain.CompiledConstraint, "matcher", lambda *each: budgets.append(each[1]) or matcher(*each)
    )
    (row,) = replay(Case("", "", '{"type": "integer"}', ((True, "1"), (False, "1.2345"), (True, "12"))))
    assert (row["status"], len(row["mask_ns"]), set(budgets)) == ("pass", 5, {5})


def test_the_suite_passes_drafts_and_remotes_on_and_tells_the_faults_apart(command, tmp_path):
    def group(schema, valid, instance):
        return {"schema": schema, "tests": [{"valid": valid, "data": instance}]}

    files = {
        "tests/draft4/minimum": [group({"minimum": 1, "exclusiveMinimum": True}, False, 1)],
        "tests/draft4/format": [group({"format": "ipv4"}, True, "x")],
        "tests/draft4/ref": [group({"$ref": "http://localhost:1234/null.json"}, True, None)],
        "tests/draft4/[bold]mislabelled": [group({"type": "null"}, True, 1)] * 2 + [group({}, False, 1)],
        "remotes/null": {"type": "null"},
    }
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.json").write_text(json.dumps(value))
    status, table, _ = command("suite --data . -o out.jsonl")
    assert status == 0
    assert "constrain passes 3 of 4 keywords" in table
    assert ["[bold]mislabelled", "3", "0", "0", "2", "1", "0"] in map(str.split, table.splitlines())


def test_generated_rows_are_tabled_and_drawn(command, tmp_path):
    header = {"format": "jsonschemabench", "version": 1, "command": "generate", "cases": 2, "settings": {}}
    row = {"engine": "constrain", "engine_version": "1", "split": "$x^$\x1b", "name": "a", "status": "valid"}
    row |= {"ending": "forced", "compile_s": 0.002, "first_token_s": 0.5, "total_s": 1.5, "tokens": 4}
    (tmp_path / "run.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(row)}\n")
    status, table, _ = command("report run.jsonl --plots plots")
    assert status == 0
    assert "1 of 2 schemas" in table
    assert "\x1b" not in table
    lines = [" ".join(line.split()) for line in table.splitlines()]
    assert "all constrain 1 1.000 1.000 1.000 0 1 0 0 0" in lines
    assert "all constrain 1 2.00 500 250 1,500 -" in lines
    assert sorted(path.name for path in (tmp_path / "plots").iterdir()) == ["run-coverage.png", "run-latency.png"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("masks", "needs labelled instances"),
        ("masks --trial --data .", "one of the two"),
        ("masks --trial --engines none", "not an engine of this command"),
        ("masks --trial --engines ,", "names no engine"),
        ("masks --trial --engines outlines", "pip install outlines-core"),
        ("masks --trial --seconds nan", "above 0"),
        ("masks --trial -o .", "not a plain file"),
        ("generate --trial --splits poems", "Use logic, records, strings"),
        ("suite --data .", "holds no tests"),
        ("report absent.jsonl", "cannot be read"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(command, monkeypatch, tmp_path, line, message):
    find_spec = errors.find_spec
    monkeypatch.setattr(errors, "find_spec", lambda name: None if name == "outlines_core" else find_spec(name))
    status, table, notes = command(line)
    assert (status, table) == (2, "")
    assert message in notes
    assert not list(tmp_path.iterdir())
