import json
import shutil
from collections import Counter

import huggingface_hub
import pyarrow.parquet
import pytest

from jsonschemabench import data
from jsonschemabench.cases import Selection
from jsonschemabench.errors import BenchError
from jsonschemabench.files import File
from jsonschemabench.judge import judge, unfenced

SCHEMAS = {(split, f"s{number}"): {"const": f"{split} é{number}"} for split in ("Easy", "Hard") for number in range(6)}
LABELLED = {
    "schema": {"type": "string"},
    "tests": [{"valid": True, "data": "é\ud800"}, {"valid": False, "data": [1, 2]}],
}


def write(path, value, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2), encoding=encoding)


@pytest.fixture
def clone(tmp_path):
    root = tmp_path / "clone"
    for (split, name), schema in SCHEMAS.items():
        write(root / "data" / split / f"{name}.json", schema, "utf-8-sig" if split == "Easy" else "utf-16")
    (root / "data/Easy/._s0.json").write_bytes(b"\0\5")
    for name in "Easy---s_0", "BFCL_java_10":
        write(root / "maskbench/data" / f"{name}.json", LABELLED)
    return root


@pytest.fixture
def hub_copy(tmp_path):
    root = tmp_path / "hub"
    for folder, part in ("Easy", "test"), ("Hard", "test"), ("data", "test"), ("Easy", "train"):
        rows = [
            {"json_schema": json.dumps(schema), "unique_id": name}
            for (split, name), schema in SCHEMAS.items()
            if folder in (split, "data")
        ]
        (root / folder).mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / folder / f"{part}-00000-of-00001.parquet")
    return root


def test_every_form_of_the_data_gives_the_same_cases(clone, hub_copy, tmp_path):
    cases = Selection().choose(data.schemas(clone))
    assert {(case.split, case.name): json.loads(case.schema) for case in cases} == SCHEMAS
    archives = [shutil.make_archive(tmp_path / "packed", kind, tmp_path, "clone") for kind in ("xztar", "zip")]
    for source in hub_copy, clone / "data", *archives:
        assert Selection().choose(data.schemas(tmp_path / source)) == cases


def test_the_default_is_the_hubs_data_set(hub_copy, monkeypatch):
    def download(name, *, repo_type, allow_patterns):
        assert (name, repo_type) == ("epfl-dlab/JSONSchemaBench", "dataset")
        assert len(list(hub_copy.glob(allow_patterns))) == 3
        return str(hub_copy)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert len(data.schemas(None)) == len(SCHEMAS)


def test_an_unreachable_hub_names_the_alternatives(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(BenchError, match=r"could not be fetched.*--trial.*git clone"):
        data.schemas(None)


def test_samples_are_seeded_and_limited(clone):
    entries = data.schemas(clone)
    assert Counter(case.split for case in Selection(per_split=2).choose(entries)) == {"Easy": 2, "Hard": 2}
    assert {case.split for case in Selection(("hard",)).choose(entries)} == {"Hard"}
    sample = Selection(sample=5, seed=1).choose(entries)
    assert sample == Selection(seed=1).choose(entries[::-1])[:5] != Selection(sample=5, seed=2).choose(entries)
    with pytest.raises(BenchError, match=r"Medium.*Use Easy, Hard"):
        Selection(("Medium",)).choose(entries)
    with pytest.raises(BenchError, match="2 times"):
        Selection().choose(entries * 2)


def test_maskbench_texts_are_written_as_json_dumps_does(clone):
    cases = Selection().choose(data.maskbench(clone))
    assert {case.split for case in cases} == {"Easy", "BFCL_java"}
    assert cases[0].texts == ((True, '"é\\ud800"'), (False, "[1, 2]"))


def test_the_suite_leaves_out_optional_tests_and_finds_remotes(tmp_path):
    for name in "draft7/type", "draft4/type", "draft7/optional/bignum":
        write(tmp_path / "tests" / f"{name}.json", [LABELLED | {"description": "strings"}])
    write(tmp_path / "remotes/nested/a.json", True)
    entries, remotes = data.suite(tmp_path, [])
    assert sorted((entry.split, entry.load().draft) for entry in entries) == [("type", "4"), ("type", "7")]
    assert remotes == {"http://localhost:1234/nested/a.json": True}
    assert [entry.name for entry in data.suite(tmp_path, ["7"])[0]] == ["draft7 #0 strings"]
    with pytest.raises(BenchError, match=r"draft 6\. Use 4, 7"):
        data.suite(tmp_path, ["6"])


@pytest.mark.parametrize(
    "content",
    [
        b"{",
        b"\xff",
        b"[]",
        b'{"schema": 1}',
        b'{"schema": {}, "tests": [{"valid": "false", "data": 1}]}',
        b"[" * 100_000,
    ],
    ids=lambda content: repr(content[:14]),
)
def test_a_bad_file_is_named(clone, content):
    (clone / "maskbench/data/bad.json").write_bytes(content)
    with pytest.raises(BenchError, match=r"bad\.json"):
        Selection().choose(data.maskbench(clone))


@pytest.mark.parametrize(("text", "cause"), [("{\n// no\n}", "comments"), ('{\n"a": 1,}', "trailing comma")])
def test_bad_json_gets_its_line_and_cause(text, cause):
    with pytest.raises(BenchError, match=rf"^a\.json, line 2: .*{cause}"):
        File("a.json", {}, lambda: text.encode("utf-16")).json()


def test_a_bad_source_is_explained(clone, hub_copy, tmp_path):
    archive = tmp_path / shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "clone")
    archive.write_bytes(archive.read_bytes()[:-100])
    (hub_copy / "Easy/test-00000-of-00001.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    for source, message in [
        (tmp_path / "absent", "no such folder"),
        (clone / "maskbench", "holds neither"),
        (clone / "data/Easy/s0.json", "neither a folder nor"),
        (archive, "cannot be read"),
        (hub_copy, "Git LFS"),
    ]:
        with pytest.raises(BenchError, match=message):
            data.schemas(source)


def test_the_trials_labels_agree_with_the_judge():
    for case in Selection().choose(data.trial()):
        verdicts = [judge(json.loads(case.schema), text.encode())["status"] for _, text in case.texts]
        assert verdicts == ["valid" if valid else "invalid" for valid, _ in case.texts]
        assert len(set(verdicts)) == 2


@pytest.mark.parametrize(
    ("schema", "output", "status"),
    [
        ({}, b"NaN", "invalid"),
        ({}, b'"\xff"', "invalid"),
        ({}, b"{} {}", "invalid"),
        (
            {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 2, "exclusiveMinimum": True},
            b"2",
            "invalid",
        ),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "format": "uuid"}, b'"x"', "invalid"),
        ({"format": "time"}, b'"10:00:00Z"', "valid"),
        ({"pattern": r"\p{L}"}, b'"a"', "unjudged"),
        ({"$ref": "urn:example:other"}, b"1", "unjudged"),
    ],
)
def test_the_judge(schema, output, status):
    assert judge(schema, output)["status"] == status


def test_a_markdown_fence_is_taken_off_but_not_out_of_a_string():
    assert unfenced(b"Here:\n```json\n[1]\n```") == b"\n[1]\n"
    assert unfenced(b'["```1```"]') == b'["```1```"]'
