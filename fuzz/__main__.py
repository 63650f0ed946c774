"""Run each target under atheris in a process of its own, since libFuzzer never returns.

A run goes on after a finding. It keeps the shortest input for each place where an exception arose.
"""

import argparse
import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from fuzz.target import Target

_SECONDS_OF_A_HANG = 5
"""Of processor time."""

_SECONDS_OF_A_NATIVE_HANG = 60
"""Python cannot interrupt native code, so this ends the run."""


class Hang(BaseException):
    """Not an `Exception`, so that the code under test cannot catch it."""


def _interrupt(*_: object) -> None:
    raise Hang


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description="Fuzz the parsers. Exit status 1: a finding.")
    parser.add_argument("target", nargs="?", help="by default, all of them in turn")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the corpus and the findings")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run the target once, on a finding")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        _fuzz(options.target, options.seconds, options.folder / options.target)

    from fuzz.targets import TARGETS

    if options.target not in TARGETS and (options.target or options.replay):
        parser.error(f"name one of the targets: {', '.join(TARGETS)}")
    if options.seconds < 1:
        parser.error("--seconds must be 1 or more")
    if options.replay:
        TARGETS[options.target].check(options.replay.read_bytes())
        return 0
    names = [options.target] if options.target else TARGETS
    failures = [name for name in names if not _run(name, options.seconds, options.folder)]
    return 1 if failures else 0


def _run(name: str, seconds: int, folder: Path) -> bool:
    findings, log = folder / name / "findings", folder / name / "log.txt"
    findings.mkdir(parents=True, exist_ok=True)
    before = {path: path.stat().st_mtime_ns for path in findings.iterdir()}
    command = [sys.executable, "-m", "fuzz", name, "--seconds", str(seconds), "--folder", str(folder), "--here"]
    with log.open("wb") as output:
        status = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT).returncode
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    runs = next((line.split()[-1] for line in lines if line.startswith("stat::number_of_executed_units")), "no")
    found = sorted(path for path in findings.iterdir() if before.get(path) != path.stat().st_mtime_ns)
    print(f"{name}: {runs} inputs, {len(found)} findings" + (f"; it stopped early, see {log}" if status else ""))
    for path in found:
        print(f"  python -m fuzz {name} --replay {path}", flush=True)
    return not found and not status


def _fuzz(name: str, seconds: int, folder: Path) -> None:
    import atheris

    # numba cannot compile instrumented code, so `tokenizer_index` and what else it compiles stay as they are.
    with atheris.instrument_imports(
        include=["constrain", "ruamel"], exclude=["constrain.engine", "constrain.decoders"]
    ):
        from fuzz.targets import TARGETS

    target, shortest = TARGETS[name], dict[str, int]()

    def check(data: bytes) -> None:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_OF_A_HANG)
            target.check(data)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except (Exception, Hang) as error:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if len(data) < shortest.get(place, sys.maxsize):
                shortest[place] = len(data)
                (folder / "findings" / place).write_bytes(data)

    for seed in target.seeds:  # Kernels are compiled on their first use, which is no hang.
        target.check(seed)
    signal.signal(signal.SIGVTALRM, _interrupt)
    flags = {
        "max_total_time": seconds,
        "timeout": _SECONDS_OF_A_NATIVE_HANG,
        "report_slow_units": _SECONDS_OF_A_NATIVE_HANG,
        "max_len": target.longest,
        "artifact_prefix": f"{folder / 'findings'}{os.sep}",
        "print_final_stats": 1,
    }
    atheris.Setup([name, *(f"-{flag}={value}" for flag, value in flags.items()), *_inputs(target, folder)], check)
    atheris.Fuzz()


def _inputs(target: Target, folder: Path) -> list[str]:
    """Write the seeds and the words, and give libFuzzer's arguments for them."""
    (corpus := folder / "corpus").mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    (words := folder / "words.txt").write_text("".join(f'"{word}"\n' for word in escaped), encoding="ascii")
    return [f"-dict={words}", str(corpus)] if target.words else [str(corpus)]


sys.exit(main())
