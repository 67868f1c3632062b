import threading
from types import SimpleNamespace

from fgbr_cli.pipeline import inference


def test_urgent_requests_run_first_and_each_kind_in_its_order(monkeypatch):
    has_started, is_released, names = threading.Event(), threading.Event(), []

    def run_requests(requests):
        has_started.set()
        is_released.wait(30)
        names.append(requests[0].name)
        return [None]

    monkeypatch.setattr(inference, "run_requests", run_requests)
    queue = inference.InferenceQueue(SimpleNamespace(worker_count=1, max_batch_size=1))
    futures = []
    for name in "abCdE":
        request = SimpleNamespace(name=name, detector=None, refine=True)
        futures.append(queue.submit(request, urgent=name.isupper()))
        assert has_started.wait(30)
    is_released.set()
    assert [future.result(30) for future in futures] == [None] * 5
    assert "".join(names) == "aCEbd"


def test_a_batch_starts_when_it_is_full_or_one_of_its_results_is_needed(monkeypatch):
    def run_requests(requests):
        return ["".join(request.name for request in requests)] * len(requests)

    def submit_requests(names, detector=None):
        return [
            queue.submit(SimpleNamespace(name=n, detector=detector, refine=True)) for n in names
        ]

    monkeypatch.setattr(inference, "run_requests", run_requests)
    queue = inference.InferenceQueue(SimpleNamespace(worker_count=1, max_batch_size=4))
    assert submit_requests("abcd")[0].result(30) == "abcd"
    (other,), futures = submit_requests("e", detector="other"), submit_requests("fg")
    assert queue.wait_for_result(futures[0]) == "fg" and not other.done()
    assert queue.wait_for_result(other) == "e"
