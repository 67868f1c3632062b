import json
import os
import shutil

import pytest
from videos import read_sample_frames, write_video

from fgbr_cli.batch import processor, runner
from fgbr_cli.pipeline.pipeline import Pipeline


@pytest.fixture(scope="session")
def write_recording(tmp_path_factory):
    """`write_recording(path, first, count)` saves frames of people walking, at 5 fps."""
    directory = tmp_path_factory.mktemp("recordings")

    def write(path, first=0, count=2):
        cached_path = directory / f"{first}-{count}{path.suffix}"
        if not cached_path.exists():
            images = read_sample_frames()[::2][first : first + count]
            write_video(cached_path, images, fps=5, options={"g": "3"})
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(cached_path, path)

    return write


@pytest.fixture(scope="session")
def shared_pipelines():
    return {}


@pytest.fixture
def processed_paths(monkeypatch, shared_pipelines):
    """Runs jobs in this process, which is faster than starting workers, and lists their files."""
    paths = []

    def get_pipeline(**settings):
        key = tuple(settings.items())
        return shared_pipelines.get(key) or shared_pipelines.setdefault(key, Pipeline(**settings))

    class InProcessPool:
        def __init__(self, plan, task_count):
            self._processor = processor.JobProcessor()

        def get_capacity(self):
            return 1

        def run_job(self, lane, job, report_progress):
            paths.append(job.input.relative_path)
            return self._processor.run_job(job)

        def close(self):
            pass

    monkeypatch.setattr(processor, "Pipeline", get_pipeline)
    monkeypatch.setattr(runner, "LocalPool", InProcessPool)
    return paths


@pytest.fixture
def run_batch(fgbr, processed_paths, tmp_path):
    """Runs tmp_path/in into tmp_path/out. Returns the files worked on, or the error message."""

    def run(*options, status=0, source="in", output="out"):
        processed_paths.clear()
        result = fgbr("batch", tmp_path / source, "-o", tmp_path / output, *options)
        assert result.exit_code == status, result.stderr
        return sorted(processed_paths) if status in (0, 3) else result.stderr

    return run


@pytest.fixture
def read_manifest():
    def read(directory):
        lines = map(json.loads, (directory / "manifest.jsonl").read_text().splitlines())
        return {line["path"]: line for line in lines}

    return read


@pytest.fixture
def read_tree():
    """Returns the content of every file under a directory, hidden ones included."""
    return lambda directory: {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.fixture
def replay_interruptions(read_tree, monkeypatch):
    """Calls `run`, and again from each state that a kill would have left `directory` in.

    Yields the directory's content after each run, starting with the uninterrupted one.
    """

    def replay(run, directory):
        snapshots = []

        def snapshot_before(function):
            def wrapper(*arguments, **keywords):
                if (snapshot := read_tree(directory)) not in snapshots:
                    snapshots.append(snapshot)
                return function(*arguments, **keywords)

            return wrapper

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(os, name, snapshot_before(getattr(os, name)))
            run()
        assert len(snapshots) > 10
        yield read_tree(directory)
        for snapshot in snapshots:
            shutil.rmtree(directory)
            for name, content in snapshot.items():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_bytes(content)
            run()
            yield read_tree(directory)

    return replay
