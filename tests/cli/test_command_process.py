"""What only a real process shows: its locale, standard streams that fail, and signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses /dev/full and the C locale")


def run(arguments, **options):
    return subprocess.run(f"{sys.executable} -m constrain {arguments}", shell=True, capture_output=True, **options)


def test_arguments_names_and_files_are_utf_8_in_the_c_locale(tmp_path):
    (tmp_path / "s.json").write_text('{"$ref": "é.yaml"}', encoding="utf-8")
    (tmp_path / "é.yaml").write_text("items: {$ref: ü}", encoding="utf-8")
    (tmp_path / "r.yaml").write_text("const: é", encoding="utf-8")
    (tmp_path / "ö.json").write_text('["é", "ß"]', encoding="utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(Path.cwd())}
    resource = f"{tmp_path.as_uri()}/ü=r.yaml"
    result = run(f"validate s.json ö.json nö --resource {resource}", cwd=tmp_path, env=os.environ | locale)
    assert result.stdout.decode() == 'ö.json:1:7: $[1]: expected "é", found "ß"\nö.json: invalid\n'
    assert result.stderr.decode().startswith("error: nö: cannot read")


def test_a_full_disk_and_a_closed_input_get_a_line_each():
    result = run("validate --regex [[a] - README.md >/dev/full <&-", text=True)
    warning, closed, full = result.stderr.splitlines()
    assert result.returncode == 2
    assert warning.startswith("warning: Possible nested set")
    assert closed.startswith("error: <stdin>: it is closed")
    assert "No space left" in full


INTERRUPTED_AT_IMPORT = """
import os, runpy, signal, sys
module = sys.argv.pop(1)
sys.addaudithook(lambda event, args: event == "import" and args[0] == module and os.kill(os.getpid(), signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("constrain", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["numpy", "typer", "constrain.engine.dfa", "transformers"])
def test_ctrl_c_while_a_library_loads_is_quiet(module):
    command = [sys.executable, "-c", INTERRUPTED_AT_IMPORT, module, "check", "{}", "--tokenizer", "."]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (130, -signal.SIGINT)
    assert not result.stderr.strip()
