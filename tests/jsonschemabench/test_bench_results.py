import json

import pytest

from jsonschemabench.errors import BenchError
from jsonschemabench.results import Header, Result, Results, read, resume
from jsonschemabench.summary import summarise

HEADER = Header(command="masks", cases=3, settings={"seed": 0})


def row(name, status="pass", engine="a", split="s", **fields):
    return Result(engine=engine, engine_version="1", split=split, name=name, status=status, **fields)


ROWS = [row("x", first_ns=5, mask_ns=[1, 2]), row("é\u2028", "refused", detail="no\n"), row("z", "timeout")]


def fill(path, header=HEADER):
    with resume(path, header) as (results, add):
        for missing in ROWS[len(results.rows) :]:
            add(missing)
    return path.read_bytes()


def test_a_file_cut_at_any_byte_resumes_to_the_same_file(tmp_path):
    path = tmp_path / "new" / "results.jsonl"
    whole = fill(path)
    assert read(path).rows == ROWS
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        assert fill(path) == whole


def test_a_row_is_on_disk_once_added_and_a_second_writer_is_refused(tmp_path):
    path = tmp_path / "results.jsonl"
    with resume(path, HEADER) as (_, add):
        add(ROWS[0])
        assert read(path).rows == ROWS[:1]
        with pytest.raises(BenchError, match="another run"):
            fill(path)


def test_a_run_that_cannot_start_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), resume(tmp_path / "results.jsonl", HEADER):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"my notes", "does not begin as"),
        (lambda data: b'{"id": 1}\n{"id": 2', "does not begin as"),
        (lambda data: data.decode().encode("utf-16"), "UTF-8"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "version 2"),
        (lambda data: data.replace(b'"seed":0', b'"seed":7')[:-5], "begun with seed 7, and this run has 0"),
        (lambda data: data.replace(b'"masks"', b'"suite"'), 'command "suite"'),
        (lambda data: data.replace(b'"refused"', b'"refused'), "line 3"),
        (lambda data: data.replace(b'"first_ns":5', b'"first_ns":"5"'), "line 2.*first_ns"),
        (lambda data: data + b"a note of mine", "line 5"),
        (lambda data: data + data.splitlines(keepends=True)[1], "line 5.*already"),
    ],
)
def test_any_other_file_is_refused_and_left_alone(tmp_path, change, message):
    path = tmp_path / "results.jsonl"
    other = change(fill(path))
    path.write_bytes(other)
    with pytest.raises(BenchError, match=message):
        fill(path)
    assert path.read_bytes() == other


def test_a_file_that_an_editor_saved_is_read(tmp_path):
    path = tmp_path / "results.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + fill(path).replace(b"\n", b"\r\n\r\n"))
    assert read(path).rows == ROWS


def test_mask_times_are_compared_on_shared_schemas_only():
    rows = [
        row("easy", first_ns=10_000, mask_ns=[1000, 2000, 6000]),
        row("hard", first_ns=10**9, mask_ns=[10**9]),
        row("easy", engine="b", first_ns=40_000, mask_ns=[4000, 4000, 4000]),
        row("hard", "rejects_valid", engine="b", first_ns=1, mask_ns=[1], rejects_valid=[0]),
    ]
    figures = summarise(Results(HEADER, rows))
    assert [figures["counts"][engine]["all"]["pass"] for engine in "ab"] == [2, 1]
    ours, ratios = figures["times"]["a"], figures["ratios"]["a / b"]
    assert [ours[name] for name in ("schemas", "mask_mean", "mask_p50", "total")] == pytest.approx([1, 3, 2, 19])
    assert [ratios[name] for name in ("mask_mean", "mask_p50", "first_p50")] == pytest.approx([0.75, 0.5, 0.25])


def test_coverage_follows_the_papers_definitions():
    timed = {"compile_s": 0.1, "first_token_s": 0.5, "total_s": 1.5, "tokens": 10, "model_calls": 4}
    rows = [
        row("1", "valid", ending="own", **timed),
        row("2", "valid", ending="forced", **timed),
        row("3", "invalid", ending="cut", **timed),
        row("4", "unjudged", ending="closed", loops=2, **timed),
        row("5", "timeout", compile_s=0.1),
        row("6", "timeout", split="t"),
        row("7", "refused", split="t"),
        row("8", "refused", split="t"),
    ]
    figures = summarise(Results(Header(command="generate", cases=8, settings={}), rows))
    shares = {"schemas": 8, "declared": 5 / 8, "empirical": 2 / 8, "compliance": 2 / 5}
    assert figures["counts"]["a"]["all"] == shares | {"looped": 1, "forced": 1, "cut": 1, "unjudged": 1, "failed": 2}
    assert figures["counts"]["a"]["t"]["compliance"] is None
    assert list(figures["times"]["a"]["s"].values()) == pytest.approx([4, 100, 500, 100, 1500, 2.5])
    json.dumps(figures, allow_nan=False)


def test_the_suite_counts_both_faults_of_one_schema():
    rows = [
        row("1", "accepts_invalid", accepts_invalid=[0], rejects_valid=[1]),
        row("2", "rejects_valid", rejects_valid=[0]),
    ]
    counts = summarise(Results(Header(command="suite", cases=2, settings={}), rows))["counts"]["a"]["s"]
    assert (counts["over_constrained"], counts["under_constrained"], counts["pass"]) == (2, 1, 0)
