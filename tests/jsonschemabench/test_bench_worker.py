import misbehaving
import psutil
import pytest

from jsonschemabench.errors import BenchError
from jsonschemabench.worker import Worker


@pytest.fixture(scope="module")
def worker():
    with Worker("test", misbehaving.set_up, seconds=60, megabytes=100) as worker:
        yield worker


def test_the_process_is_kept_after_a_row_and_after_an_exception(worker):
    rows = [worker.run(task) for task in ("fine", "raise", "fine")]
    assert [row["status"] for row in rows] == ["pass", "crash", "pass"]
    assert rows[1]["detail"] == "KeyError: 'oops'"
    assert len({row["pid"] for row in rows}) == 1


@pytest.mark.parametrize(
    ("task", "status", "detail"),
    [
        ("die", "crash", "last words"),
        ("exit", "crash", "exit status 3"),
        ("hog", "memory", "more than 100 MB"),
        ("no memory", "memory", "more than 100 MB"),
    ],
)
def test_a_failure_costs_only_its_row(worker, task, status, detail):
    failed, after = worker.run(task), worker.run("fine")
    assert failed["status"] == status
    assert detail in failed["detail"]
    assert not psutil.pid_exists(failed["pid"])
    assert after["status"] == "pass"


def test_a_hang_is_stopped_and_keeps_what_was_known():
    with Worker("test", misbehaving.set_up, seconds=1, megabytes=100) as worker:
        hung, after = worker.run("hang"), worker.run("fine")
    assert (hung["status"], after["status"]) == ("timeout", "pass")
    assert not psutil.pid_exists(hung["pid"])
    assert not psutil.pid_exists(after["pid"])


def test_a_row_is_not_blamed_for_the_memory_of_earlier_rows(worker):
    first, second = worker.run("leak"), worker.run("leak")
    assert (first["status"], second["status"]) == ("pass", "pass")
    assert first["pid"] != second["pid"]
    assert 55 <= second["peak_mb"] <= 100


@pytest.mark.parametrize(
    ("set_up", "message"),
    [(misbehaving.refuse_to_set_up, "--model: it is missing"), (misbehaving.die_in_set_up, "test: .*libfoo.so")],
)
def test_a_worker_that_cannot_start_stops_the_run(set_up, message):
    with Worker("test", set_up, seconds=60, megabytes=100) as worker, pytest.raises(BenchError, match=message):
        worker.run("fine")
