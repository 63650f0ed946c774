"""Run a block as a reader would, and compare the results that it shows.

| In a page | Is taken as |
|---|---|
| a comment after a top-level `print(...)` | what that prints |
| a `text` block directly after a Python block | all that the block prints |
| the lines after `$ command` in a `console` block | the command's output and messages |
| `$ cat FILE`, where no command has written the file | a file that the reader has |
"""

import ast
import io
import subprocess
import tokenize
from contextlib import redirect_stdout
from pathlib import Path

from manual import ROOT, check_shown
from typer.testing import CliRunner

from constrain import cli
from jsonschemabench import commands

APPS = {"constrain": cli.app, "jsonschemabench": commands.app}


def run_python(block, names):
    source = "\n" * (block.line - 1) + block.text  # So that a traceback shows the page's own lines.
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {token.start[0]: token.string[1:].strip() for token in tokens if token.type == tokenize.COMMENT}
    printed = ""
    for statement in ast.parse(source).body:
        with redirect_stdout(io.StringIO()) as output:
            exec(compile(ast.Module([statement], []), str(ROOT / block.page), "exec"), names)
        printed += output.getvalue()
        if ast.unparse(statement).startswith("print(") and statement.end_lineno in comments:
            check_shown(comments.pop(statement.end_lineno), output.getvalue(), f"{block.page}:{statement.lineno}")
    for line, comment in comments.items():
        assert not _is_a_result(comment, source.splitlines()[line - 1]), (
            f"{block.page}:{line} shows a result that is not compared. Put it after a top-level print(...)."
        )
    if block.output is not None:
        check_shown(block.output, printed, block)


def _is_a_result(comment, line):
    try:
        return isinstance(ast.parse(comment, mode="eval"), ast.Expression)
    except SyntaxError:
        return line.lstrip().startswith("print(")


def run_command(command, place):
    """Our own commands run in this process, where the model is loaded already."""
    stages = command.pipeline()
    if len(stages) == 1 and stages[0][0] == "cat" and command.output and not Path(stages[0][1]).exists():
        Path(stages[0][1]).write_text(command.output, encoding="utf-8")
    piped = ""
    for program, *arguments in stages:
        if program in APPS:
            result = CliRunner().invoke(APPS[program], arguments, input=piped, catch_exceptions=False)
            piped, seen, status = result.stdout, result.output, result.exit_code
        else:
            assert program in ("cat", "echo", "printf"), f"{place}: list {command.text!r} in NOT_RUN, with a reason"
            piped = seen = subprocess.check_output([program, *arguments], input=piped, encoding="utf-8")
            status = 0
    shows_a_refusal = " invalid" in (command.output or "")
    assert status == (1 if shows_a_refusal else 0), f"{place}: {command.text} exits with {status}:\n{seen}"
    if command.output is not None:
        check_shown(command.output, seen, place)
