import pytest

from fgbr_cli.live.jobs import PeriodicJob


@pytest.mark.slow
def test_a_job_runs_in_a_process_and_again_at_the_end(tmp_path, caplog):
    job = PeriodicJob((tmp_path / "new").mkdir, interval=0)
    assert job.is_scheduled()
    job.start()
    job.finish()
    assert "File exists" in caplog.text and not job.is_scheduled()
