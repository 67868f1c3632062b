"""Real processes that crash, hang and are killed, on this machine and on a cluster."""

import os
import signal
import subprocess
import sys

import pytest
from filelock import FileLock

from fgbr_cli.batch.pools import ClusterPool

pytestmark = pytest.mark.slow

# Loaded by every Python that a test starts. Opening a file acts on a word in its name.
_FAULT_HOOK = """
import os, signal, sys, time

def inject_fault(event, arguments):
    if event != "open" or "serve_jobs" not in " ".join(sys.orig_argv):
        return
    name, once = os.path.basename(str(arguments[0])), os.path.join({directory!r}, "once")
    if name == "crash.mp4":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "hang.mp4":
        time.sleep(600)
    work_directory = os.path.dirname(os.path.dirname(str(arguments[0])))
    if name == "checkpoint.npz" and os.path.exists(os.path.join(work_directory, name)):
        if not os.path.exists(once):
            os.mkdir(once)
            os.kill(os.getppid(), int(os.environ["SIGNAL_FOR_PARENT"]))
            time.sleep(600)

sys.addaudithook(inject_fault)
"""


@pytest.fixture
def inject_faults(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(_FAULT_HOOK.format(directory=str(tmp_path)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda signal_number: monkeypatch.setenv("SIGNAL_FOR_PARENT", str(int(signal_number)))


def test_a_crash_or_a_hang_costs_only_that_file(
    inject_faults, write_recording, fgbr, read_manifest, tmp_path
):
    for name in ("crash.mp4", "hang.mp4", "valid.mp4"):
        write_recording(tmp_path / "in" / name, count=2)
    result = fgbr("batch", tmp_path / "in", "-o", tmp_path / "out", "-j", 3, "--timeout", 5)
    assert result.exit_code == 3
    crash, hang, valid = read_manifest(tmp_path / "out").values()
    assert "crashed" in crash["reason"] and "no progress" in hang["reason"]
    assert valid["status"] == "done"


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_run_leaves_no_worker_and_resumes(
    signal_number,
    status,
    inject_faults,
    write_recording,
    fgbr,
    processed_paths,
    read_tree,
    tmp_path,
):
    inject_faults(signal_number)
    write_recording(tmp_path / "in" / "a.mp4", count=11)
    command = ["batch", str(tmp_path / "in"), "--checkpoint", "1", "-o"]
    run = subprocess.run(
        [sys.executable, "-m", "fgbr_cli", *command, tmp_path / "out"],
        capture_output=True,  # so this also waits for the worker, which shares the pipe
        timeout=100,
    )
    assert run.returncode == status and b"Traceback" not in run.stderr
    (checkpoint,) = tmp_path.glob("out/.*/work/*/checkpoint.npz")
    with FileLock(checkpoint.with_name("lock"), timeout=5):
        pass
    assert [fgbr(*command, tmp_path / name).exit_code for name in ("out", "whole")] == [0, 0]
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "whole")


def test_a_cluster_that_loses_a_worker_gives_the_same_files(
    inject_faults, write_recording, fgbr, processed_paths, read_tree, tmp_path
):
    distributed = pytest.importorskip("distributed")
    inject_faults(signal.SIGKILL)
    write_recording(tmp_path / "in" / "a.mp4", count=11)
    write_recording(tmp_path / "in" / "b.mp4", 5)
    command = "batch", tmp_path / "in", "--checkpoint", 1, "-o"
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", processes=True, dashboard_address="127.0.0.1:0"
    ) as cluster:
        start = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        start += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        start += ["--nthreads=1", "--no-nanny", f"--local-directory={tmp_path}"]
        workers = [subprocess.Popen(start) for _ in range(2)]
        try:
            result = fgbr(*command, tmp_path / "out", "--scheduler", cluster.scheduler_address)
            statuses = {worker.poll() for worker in workers}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert (result.exit_code, statuses, processed_paths) == (0, {-9, None}, [])
    fgbr(*command, tmp_path / "whole")
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "whole")


def test_a_job_for_a_scheduler_that_is_gone_gets_a_message(
    write_recording, fgbr, monkeypatch, tmp_path
):
    distributed = pytest.importorskip("distributed")
    run = ClusterPool.run_job

    def run_after_disconnect(self, *arguments):
        self.close()  # as dask's client does once it cannot connect again
        return run(self, *arguments)

    monkeypatch.setattr(ClusterPool, "run_job", run_after_disconnect)
    write_recording(tmp_path / "in" / "a.mp4")
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", processes=True, dashboard_address="127.0.0.1:0"
    ) as cluster:
        address = cluster.scheduler_address
        result = fgbr("batch", tmp_path / "in", "-o", tmp_path / "o", "-j1", "--scheduler", address)
    assert result.exit_code == 1 and "the scheduler was lost" in result.stderr
