"""Build the package, install it in clean environments outside the checkout, and use it there.

This takes minutes, so the file's name keeps it out of a plain pytest run. `make test-install` names it.
"""

import ast
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tarfile
import zipfile
from configparser import ConfigParser
from contextlib import contextmanager
from pathlib import Path

import jsonschema
import lark
import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ("constrain", "jsonschemabench", "tokenizer_index")
OPTIONAL_MODULES = {"llama_cpp", "mlx", "pyarrow", "ray", "sentencepiece", "sglang", "torch", "transformers", "vllm"}
OPTIONAL_MODULES |= {"jinja2", "langchain_core", "peft"}  # For GGUF files, LangChain's messages and LoRA folders.
OPTIONAL_MODULES |= {"babel", "dateutil", "matplotlib", "text_to_num"}  # For extraction.
OPTIONAL_MODULES |= {"PIL", "fastapi", "starlette", "uvicorn"}  # For the server.
TORCH = "torch==2.13.0"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Maria Lopez is 34 years old."
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0, "maximum": 120}},
    "required": ["name", "age"],
}

MAIN_JOB = f"""
import json, pathlib
import constrain

model = constrain.load({SMOLLM2!r})
print(json.dumps(constrain.generate_json(model, pathlib.Path("person.json"), {PROMPT!r})))
print(json.dumps(constrain.generate(model, constrain.bundled("arithmetic"), "Write a sum.", max_tokens=8).text))
"""

WITHOUT_A_MODEL = """
import json, pathlib
import numpy as np
import constrain
from tokenizer_index import Vocabulary

vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_ids=[256])
schema = constrain.JsonSchema(pathlib.Path("person.json"))
row, logits = np.empty(vocabulary.bitmask_words, np.int32), np.zeros(257, np.float32)
constrain.compile(schema, vocabulary).matcher().fill_bitmask(row)
constrain.apply_bitmask(logits, row)
model = constrain.FunctionModel(vocabulary, lambda token_ids: np.random.default_rng(len(token_ids)).random(257))
print(json.dumps({
    "first": bytes(np.flatnonzero(logits == 0).tolist()).decode(),
    "valid": [bool(constrain.validate('{"name": "A", "age": %d}' % age, schema)) for age in (120, 121)],
    "person": constrain.generate(model, schema, max_tokens=30).text,
    "sum": constrain.generate(model, constrain.bundled("arithmetic"), max_tokens=8).text,
}))
"""


def run(*command, cwd, status=0, **variables):
    """Nothing of the checkout or of the caller's Python reaches the command."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMBA", "GIT_D"))}
    result = subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def environment_with(folder, *requirements):
    """The folder of the new environment's commands."""
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    run(folder / "bin" / "pip", "install", "--quiet", *requirements, cwd=folder)
    return folder / "bin"


def run_script(commands, script, folder, **options):
    """As a file in `folder`, which puts that folder first on the import path."""
    (folder / "script.py").write_text(script)
    return run(commands / "python", "script.py", cwd=folder, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the working tree as its one commit, so that builds neither see nor leave ignored files."""
    folder = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def distributions(source, tmp_path_factory):
    """`build` makes the sdist, and the wheel from that, so whatever the sdist lacks the wheel lacks too."""
    folder = tmp_path_factory.mktemp("dist")
    builder = environment_with(tmp_path_factory.mktemp("builder"), "build")
    run(builder / "python", "-m", "build", "--outdir", folder, source, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(distributions):
    (path,) = distributions.glob("constrain_lm-*-py3-none-any.whl")
    return path


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    return environment_with(tmp_path_factory.mktemp("base"), wheel)


@pytest.fixture(scope="module", params=["wheel", "git"])
def with_transformers(request, wheel, source, tmp_path_factory):
    # Older releases of pip take a URL after "@" only if it has a host.
    url = wheel.as_uri() if request.param == "wheel" else f"git+file://localhost{source.as_posix()}"
    folder = tmp_path_factory.mktemp(request.param)
    yield environment_with(folder, TORCH, f"constrain-lm[transformers] @ {url}")
    shutil.rmtree(folder)  # pytest keeps its latest folders, and this one takes a gigabyte.


@pytest.fixture(params=["an empty folder", "its own grammars.py"])
def project(request, tmp_path):
    (tmp_path / "person.json").write_text(json.dumps(PERSON))
    if "grammars.py" in request.param:
        (tmp_path / "grammars.py").write_text("raise SystemExit('The grammars.py of the user was imported.')")
    return tmp_path


def assert_is_arithmetic(text):
    assert lark.Lark((ROOT / "grammars" / "arithmetic.lark").read_text()).parse(text)


def assert_works_without_a_model(result):
    found = json.loads(result.stdout)
    assert (found["first"], found["valid"], result.stderr) == ("{", [True, False], "")
    jsonschema.validate(json.loads(found["person"]), PERSON)
    assert_is_arithmetic(found["sum"])


def test_the_wheel_holds_the_packages_and_their_data_and_nothing_else(wheel, source):
    tracked = run("git", "ls-files", *PACKAGES, "grammars", cwd=source).stdout.split()
    expected = {f"constrain/{name}" if name.startswith("grammars/") else name for name in tracked}
    assert {"constrain/grammars/sql.lark", "constrain/py.typed", "jsonschemabench/trial.json"} <= expected
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
        described = {name.partition(".dist-info/")[2]: archive.read(name) for name in archive.namelist()}
    assert described["licenses/LICENSE"] == (ROOT / "LICENSE").read_bytes()
    assert described["top_level.txt"].decode().split() == list(PACKAGES)
    entry_points = ConfigParser()
    entry_points.read_string(described["entry_points.txt"].decode())
    assert set(entry_points["console_scripts"]) == {"constrain", "jsonschemabench"}


def test_the_sdist_holds_what_a_build_needs(distributions):
    (path,) = distributions.glob("constrain_lm-*.tar.gz")
    with tarfile.open(path) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"LICENSE", "README.md", "pyproject.toml", "setup.py", "grammars/sql.lark"} <= names


def test_the_main_job_and_a_bundled_grammar(with_transformers, project):
    person, text = map(json.loads, run_script(with_transformers, MAIN_JOB, project).stdout.splitlines())
    assert person == {"name": "Maria Lopez", "age": 34}
    assert_is_arithmetic(text)


def test_the_readmes_example(with_transformers, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    shown = re.findall(r"^print\(.*  # (.*)", example, re.MULTILINE)
    assert run_script(with_transformers, example, tmp_path).stdout.splitlines() == shown != []


def test_the_command(with_transformers, project):
    result = run(
        with_transformers / "constrain", "json", "person.json", "--model", SMOLLM2, "--prompt", PROMPT, cwd=project
    )
    assert json.loads(result.stdout) == {"name": "Maria Lopez", "age": 34}


def test_the_base_install_has_no_torch_and_its_versions_agree(base, tmp_path):
    installed = {each["name"] for each in json.loads(run(base / "pip", "list", "--format=json", cwd=tmp_path).stdout)}
    assert installed & {"numba", "torch", "transformers"} == {"numba"}
    run(base / "pip", "check", cwd=tmp_path)


def test_the_base_install_has_whatever_the_library_imports_even_late(base, source, tmp_path):
    paths = [*source.glob("constrain/**/*.py"), *source.glob("tokenizer_index/**/*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    needed = {name.partition(".")[0] for name in names} - OPTIONAL_MODULES - sys.stdlib_module_names
    assert "lark" in needed
    run_script(base, f"import {', '.join(sorted(needed))}", tmp_path)


def test_the_base_install_compiles_masks_and_validates(base, project):
    assert_works_without_a_model(run_script(base, WITHOUT_A_MODEL, project))
    assert "The schema compiles" in run(base / "constrain", "check", "person.json", cwd=project).stdout
    (project / "old.json").write_text('{"name": "A", "age": 121}')
    assert "age" in run(base / "constrain", "validate", "person.json", "old.json", cwd=project, status=1).stdout


def test_the_base_install_names_the_extra_that_a_model_needs(base, tmp_path):
    script = f"import constrain\nconstrain.generate_json({SMOLLM2!r}, int)"
    assert "constrain-lm[transformers]" in run_script(base, script, tmp_path, status=1).stderr
    result = run(base / "constrain", "json", "{}", "--model", SMOLLM2, "--prompt", PROMPT, cwd=tmp_path, status=2)
    assert "[transformers]" in result.stderr
    assert "Traceback" not in result.stderr


@contextmanager
def read_only(*folders):
    modes = {path: path.stat().st_mode for folder in folders for path in (folder, *folder.rglob("*"))}
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


def test_a_read_only_install_with_no_kernel_cache_and_no_home(base, tmp_path):
    (installed,) = base.parent.glob("lib/python*/site-packages")
    for kernel in [*installed.rglob("*.nbi"), *installed.rglob("*.nbc")]:
        kernel.unlink()
    (tmp_path / "person.json").write_text(json.dumps(PERSON))
    (tmp_path / "script.py").write_text(WITHOUT_A_MODEL)
    # Root ignores permissions only by its capabilities.
    python = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0) + [base / "python"]
    options = {"cwd": tmp_path, "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with read_only(installed, tmp_path):
        for folder in installed / "tokenizer_index" / "__pycache__", tmp_path:
            write = f"open({str(folder / 'probe')!r}, 'w')"
            assert "PermissionError" in run(*python, "-c", write, status=1, **options).stderr
        assert_works_without_a_model(run(*python, "script.py", **options))
