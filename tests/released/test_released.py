"""What was written against a release, or stored by one, still works. Each folder here is named for a release."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from stored import PROMPTS, run_batch
from surface import breaks, public_surface

import constrain
from jsonschemabench import results, runs
from jsonschemabench.cli import main
from support.reference import accepts

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/surface.json"))]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def test_there_is_a_release():
    assert RELEASES


def test_every_name_argument_and_flag_is_kept(release):
    assert breaks(json.loads((release / "surface.json").read_text()), public_surface()) == []


@pytest.mark.parametrize(
    ("now", "complaint"),
    [
        ({}, "f is gone"),
        ({"f": [["a", "POSITIONAL_OR_KEYWORD", ""]]}, "b is gone"),
        ({"f": [["a", "POSITIONAL_OR_KEYWORD", ""], ["b", "KEYWORD_ONLY", "2"]]}, "another default"),
        ({"f": [["a", "KEYWORD_ONLY", ""], ["b", "KEYWORD_ONLY", "1"]]}, "have moved"),
        (
            {"f": [["a", "POSITIONAL_OR_KEYWORD", ""], ["b", "KEYWORD_ONLY", "1"], ["c", "KEYWORD_ONLY", ""]]},
            "c is new",
        ),
    ],
)
def test_a_break_is_noticed(now, complaint):
    (found,) = breaks({"f": [["a", "POSITIONAL_OR_KEYWORD", ""], ["b", "KEYWORD_ONLY", "1"]]}, now)
    assert complaint in found


def test_pickled_constraints_judge_as_they_did(release):
    for kind, (constraint, valid, invalid) in pickle.loads((release / "constraints.pickle").read_bytes()).items():
        invalid = '["a"]' if kind == "type" else invalid  # The stored one is `["1"]`, which pydantic reads.
        assert [bool(constrain.validate(text, constraint)) for text in (valid, invalid)] == [True, False], kind


def test_pickled_compiled_constraints_match_as_they_did(release):
    for kind, (compiled, valid, invalid) in pickle.loads((release / "compiled.pickle").read_bytes()).items():
        for each in compiled, pickle.loads(pickle.dumps(compiled)):
            assert [accepts(each, text) for text in (valid, invalid)] == [True, False], kind
        assert compiled.__reduce__()[1][2].seconds == 7


def test_a_batch_is_resumed(release, tmp_path):
    stored = Path(shutil.copy(release / "batch.jsonl", tmp_path)).read_bytes()
    result = run_batch(tmp_path, PROMPTS)
    assert result.exit_code == 0, result.output
    resumed = (tmp_path / "batch.jsonl").read_bytes()
    assert resumed.startswith(stored)
    assert json.loads(resumed.removeprefix(stored))["row"] == len(PROMPTS)


def test_benchmark_results_are_reported_and_resumed(release, tmp_path, monkeypatch, capsys):
    def benchmark(*arguments):
        monkeypatch.setattr(sys, "argv", ["jsonschemabench", *map(str, arguments)])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out

    expected = json.loads((release / "masks-report.json").read_text())
    report = json.loads(benchmark("report", release / "masks.jsonl", "--json"))
    assert {name: report[name] for name in expected} == expected

    # A run goes on only with the processor and the engine's version that it began with.
    stored, path = results.read(release / "masks.jsonl"), tmp_path / "masks.jsonl"
    monkeypatch.setattr(runs, "_processor", lambda: stored.header.settings["processor"])
    monkeypatch.setattr(runs.engines, "installed_version", lambda *_, **__: stored.rows[0].engine_version)
    path.write_bytes(b"".join((release / "masks.jsonl").read_bytes().splitlines(keepends=True)[:-1]))
    benchmark("masks", "--trial", "--tokenizer", "bytes", "--output", path)
    resumed = results.read(path).rows
    assert resumed[:-1] == stored.rows[:-1]
    assert (resumed[-1].key, resumed[-1].status) == (stored.rows[-1].key, stored.rows[-1].status)
