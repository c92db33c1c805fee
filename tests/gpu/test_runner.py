"""Whatever its jobs do, and however it ends, the check leaves its results and no process."""

import os
import select
import signal
import sys

import pytest

from tests.gpu import planted
from tests.gpu.journal import PRINTED_IN_FULL
from tests.gpu.runner import LOGGED, Job

# It holds the GIL inside C, and ignores the polite signals, as a call stuck in a driver may.
STUCK = """
import ctypes, signal
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, signal.SIG_IGN)
def stuck_in_a_call():
    ctypes.PyDLL(None).sleep(100)
print("ready")
stuck_in_a_call()
"""


def shell(name, script, **options):
    return Job("trial", name, ["sh", "-c", script], **options)


@pytest.fixture
def worker(tmp_path):
    """A job whose child holds a pipe open, and a function that says if the child has ended."""
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    job = shell("worker", f"(trap '' INT TERM ABRT; echo ready >&2; sleep 100) > {pipe} & wait")
    yield job, lambda: bool(select.select([reader], [], [], 20)[0])
    os.close(reader)


def test_jobs_that_pass_leave_three_files(tmp_path):
    jobs = [shell("first", "echo $A", environment={"A": "on"}), shell("second", "true")]
    assert planted.start(jobs, tmp_path).wait() == 0
    assert planted.results(tmp_path)["first"].note == "on"
    assert planted.summary(tmp_path)["stages"] == {"trial": {"passed": 2}}
    assert planted.summary(tmp_path)["status"] == "passed"
    assert "[trial/first] on\n" in (tmp_path / "check.log").read_text()
    left = {path.name for path in tmp_path.iterdir()} - {"planted", "printed"}
    assert left == {"check.log", "results.jsonl", "summary.json"}


def test_it_goes_on_after_each_kind_of_failure(tmp_path):
    jobs = [
        shell("status", "echo broken; exit 3"),
        shell("crash", "kill -SEGV $$"),
        Job("trial", "absent", ["./absent"]),
        shell("sound", "true"),
    ]
    assert planted.start(jobs, tmp_path, cores=1).wait() == 1
    results = planted.results(tmp_path)
    assert [result.outcome for result in results.values()] == ["failed"] * 3 + ["passed"]
    assert results["status"].note == "broken"
    assert "signal 11" in results["crash"].note
    assert "absent" in results["absent"].note


def test_nothing_runs_after_a_build_that_fails(tmp_path):
    jobs = [
        shell("build", "sleep 0.3; exit 1"),
        shell("test", "true", needs=("trial/build",)),
        shell("later", "true", needs=("trial/test",)),
    ]
    assert planted.start(jobs, tmp_path).wait() == 1
    assert planted.outcomes(tmp_path) == {"build": "failed", "test": "not run", "later": "not run"}


def test_jobs_run_side_by_side_unless_one_wants_every_core(tmp_path):
    def meets(me, other):
        script = f"cd {tmp_path}; touch {me}; until [ -e {other} ]; do sleep 0.02; done"
        return shell(me, f"{script}; sleep 0.3; touch {me}-ended", seconds=30)

    alone = f"cd {tmp_path}; [ -e a-ended -a -e b-ended ] && sleep 0.3 && [ ! -e last ]"
    jobs = [meets("a", "b"), meets("b", "a"), shell("alone", alone, cores=3)]
    jobs.append(shell("last", f"touch {tmp_path}/last"))
    assert planted.start(jobs, tmp_path, cores=3).wait() == 0


def test_a_job_stuck_in_c_is_ended_and_shows_where(tmp_path):
    jobs = [Job("trial", "stuck", [sys.executable, "-Sc", STUCK], 2), shell("next", "true")]
    assert planted.start(jobs, tmp_path, cores=1).wait(60) == 1
    stuck, following = planted.results(tmp_path).values()
    assert (stuck.outcome, stuck.note) == ("failed", "timed out after 2 s")
    assert "in stuck_in_a_call" in stuck.detail
    assert following.outcome == "passed"


def test_a_time_out_ends_the_workers_too(tmp_path, worker):
    job, has_ended = worker
    assert planted.start([job._replace(seconds=1)], tmp_path).wait(60) == 1
    assert has_ended()


def test_the_deadline_names_what_was_running(tmp_path, worker):
    job, has_ended = worker
    assert planted.start([job, shell("last", "true")], tmp_path, cores=1, seconds=1).wait(60) == 1
    assert planted.outcomes(tmp_path) == {"worker": "unfinished", "last": "not run"}
    assert planted.summary(tmp_path)["status"] == "stopped by the deadline of 1 s"
    assert "UNFINISHED trial: worker" in (tmp_path / "printed").read_text()
    assert has_ended()


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGINT, "stopped by SIGINT"),
        (signal.SIGTERM, "stopped by SIGTERM"),
        (signal.SIGKILL, "running, or killed"),
    ],
)
def test_a_signal_loses_nothing(tmp_path, worker, number, status):
    job, has_ended = worker
    jobs = [shell("sound", "true"), shell("wrong", "echo why; false"), job, shell("last", "true")]
    check = planted.start(jobs, tmp_path, cores=1)
    try:
        planted.wait_for_text(tmp_path / "check.log", "[trial/worker] ready")
        printed = (tmp_path / "printed").read_text()
    finally:
        check.send_signal(number)
    assert check.wait(60) != 0
    assert "FAILED trial: wrong  why" in printed  # while the check still ran
    summary = planted.summary(tmp_path)
    assert summary["status"] == status
    assert summary["stages"]["trial"] == {"passed": 1, "failed": 1, "unfinished": 1, "not run": 1}
    assert summary["failed"] == ["FAILED trial: wrong  why"]
    assert summary["unfinished"][0].startswith("UNFINISHED trial: worker")
    assert has_ended()


def test_floods_of_output_and_of_failures_stay_small(tmp_path):
    jobs = [shell("flood", "seq 1000000; printf 'the \\377 end'; false")]
    jobs += [shell(str(n), "echo cause; echo end; false") for n in range(2 * PRINTED_IN_FULL)]
    assert planted.start(jobs, tmp_path, cores=8).wait() == 1
    assert planted.results(tmp_path)["flood"].note == "the � end"
    assert (tmp_path / "check.log").stat().st_size < 5 * LOGGED
    assert (tmp_path / "printed").read_text(errors="replace").count("cause") <= PRINTED_IN_FULL
