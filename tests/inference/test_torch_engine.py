"""The GPU's code path, on torch's CPU device."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from cuda_emulation import GPU, emulate_gpu
from videos import read_sample_frames

from fgbr_cli import FgbrError
from fgbr_cli.background import bs_rnn_torch
from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.inference import devices, torch_engine
from fgbr_cli.inference import engine as engine_module
from fgbr_cli.inference.torch_engine import TorchEngine
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.models.tensors import upload_arrays
from fgbr_cli.pipeline import device_check, engines
from fgbr_cli.settings.detection import DetectionSettings

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
WINDOWS = np.array([[0, 0, 0.5, 1], [0.2, 0.1, 0.6, 0.9], [0.5, 0, 1, 1]] * 2, np.float32)
BATCH_INDICES = np.array([0, 0, 0, 1, 2, 2])


@pytest.fixture(scope="module")
def weights():
    return Weights.load(get_weights_path(None))


@pytest.fixture(scope="module")
def reference(weights):
    return TorchEngine(weights, CPU, 1)


@pytest.fixture
def emulated_gpu(monkeypatch):
    return emulate_gpu(monkeypatch)


def run_both_stages(engine):
    images = [engine.upload(frame[64:192, 128:256]) for frame in read_sample_frames()[:30:10]]
    foregrounds = [engine.compute_foreground(image, images[0]) for image in images]
    candidates = engine.run_gating(images, foregrounds, -3)
    return [*sum(candidates, ()), *engine.run_refining(images, images, WINDOWS, BATCH_INDICES)]


def limit_memory(engine, max_row_count, error):
    """Make larger batches fail as they would on a GPU. Returns the size of each attempt."""
    run_network, row_counts = engine._run_network, []

    def run_within_limit(forward, *inputs):
        row_counts.append(len(inputs[0]))
        if row_counts[-1] > max_row_count:
            raise error
        return run_network(forward, *inputs)

    engine._run_network = run_within_limit
    return row_counts


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_running_out_of_memory_halves_the_batch_and_keeps_the_results(
    error, weights, reference, emulated_gpu
):
    engine = TorchEngine(weights, GPU, 1)
    row_counts = limit_memory(engine, 1, error)
    actual, expected = run_both_stages(engine), run_both_stages(reference)
    assert row_counts == [3, 2, 1, 1, 1, 6, 4, 2, 1, 1, 1, 1, 1, 1]
    assert len(expected[0]) > 0
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-3)
    limit_memory(engine, 0, error)
    with pytest.raises(FgbrError, match="too little free memory"):
        run_both_stages(engine)


def test_float16_logits_are_near_those_in_float32(weights, reference, emulated_gpu, monkeypatch):
    monkeypatch.setattr(torch_engine, "CUDA_DTYPE", torch.float16)
    logits = []
    for engine in TorchEngine(weights, GPU, 1), reference:
        images = [engine.upload(read_sample_frames()[0][96:160, 224:288])]
        ((_, first_stage, _),) = engine.run_gating(images, images, -np.inf)
        second_stage, _ = engine.run_refining(images, images, WINDOWS[:1], BATCH_INDICES[:1])
        logits.append(np.vstack([first_stage, second_stage]))
    np.testing.assert_allclose(*logits, atol=0.1)


def test_a_jittering_background_learns_from_the_image_on_the_device(monkeypatch):
    shifts = np.random.default_rng(0).integers(-4, 5, (12, 2))
    images = [np.roll(read_sample_frames()[0], shift, (0, 1)) for shift in shifts]
    host_model, device_model = (BackgroundModel(images[:5], device=each) for each in (None, CPU))
    uploaded_shapes = []

    def record_upload(arrays, device):
        uploaded_shapes.append(arrays[0].shape)
        return upload_arrays(arrays, device)

    monkeypatch.setattr(bs_rnn_torch, "upload_arrays", record_upload)
    for index, image in enumerate(images):
        expected = host_model.update(image, index / 3)
        actual = device_model.update(image, index / 3, device_image=torch.tensor(image))
    assert device_model.camera_jittering and image.shape not in uploaded_shapes
    assert np.abs(expected.astype(int) - actual.numpy()).mean() < 0.2


def test_a_graph_is_captured_only_on_a_thread_that_has_run_its_step(emulated_gpu):
    buffer = torch.zeros(1)
    graph = devices.CapturedGraph(lambda: buffer + 1)
    for _ in range(graph.WARM_UP_STEPS):
        graph()

    def run_step(value):
        buffer.fill_(value)
        return graph().item(), len(emulated_gpu)

    with ThreadPoolExecutor(1) as executor:
        assert list(executor.map(run_step, range(3))) == [(1, 0), (2, 1), (3, 1)]


@pytest.fixture
def fake_gpu(emulated_gpu, reference, monkeypatch, tmp_path):
    """Makes `select_engine` check the emulated GPU. A function in `faults` corrupts its engine."""
    faults, created = [], []

    def create_engine(weights, device, thread_count):
        created.append(engine := TorchEngine(weights, GPU, 1) if device is GPU else reference)
        if device is GPU:
            for fault in faults:
                fault(engine)
        return engine

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(engines, "is_cuda_selected", lambda settings: True)
    monkeypatch.setattr(engines, "create_engine", lambda weights, settings: "CPU engine")
    monkeypatch.setattr(device_check, "select_device", lambda name: GPU)
    monkeypatch.setattr(device_check, "_describe_device", lambda device: "fake")
    monkeypatch.setattr(device_check, "TorchEngine", create_engine)
    return faults, created


def replay_stale_outputs(engine):
    torch.cuda.CUDAGraph.replay = lambda graph: None  # of the emulation's class


def swap_color_channels(engine):
    convert = engine.convert_picture
    engine.convert_picture = lambda *arguments: convert(*arguments).flip(2)


def return_nan(engine):
    refine = engine._forward_refining
    engine._forward_refining = lambda *inputs: refine(*inputs) * torch.nan


def lack_kernels(engine):
    def fail(*arguments):
        raise RuntimeError("CUDA error: no kernel image is available\nCUDA kernel errors might")

    engine.upload = fail


def test_a_device_that_passes_is_checked_once(fake_gpu, weights):
    _, created = fake_gpu
    results = [engines.select_engine(weights, DetectionSettings(threads=1)) for _ in range(2)]
    assert results == [created[0], created[2]] and len(created) == 3


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (replay_stale_outputs, "first-stage scores differ"),
        (swap_color_channels, "converted frames differ"),
        (return_nan, "second-stage scores differ"),
        (lack_kernels, "no kernel image is available"),
    ],
)
def test_a_faulty_device_is_refused_with_the_reason(fault, reason, fake_gpu, weights, caplog):
    fake_gpu[0].append(fault)
    with caplog.at_level(logging.WARNING, "fgbr_cli"):
        assert engines.select_engine(weights, DetectionSettings(threads=1)) == "CPU engine"
    assert reason in caplog.text and "using the CPU" in caplog.text
    with pytest.raises(FgbrError, match=reason):
        engines.select_engine(weights, DetectionSettings(device="cuda", threads=1))


def test_auto_uses_the_cpu_if_a_library_cannot_be_imported(monkeypatch, caplog):
    monkeypatch.setattr(engine_module.ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(engine_module, "find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert not engine_module.is_cuda_selected(DetectionSettings())
    assert "cannot be imported" in caplog.text


def test_weights_with_only_the_classifier_graph_run_in_torch(weights):
    graphs = {name: value for name, value in weights.graphs.items() if "classifying" in name}
    assert graphs
    engine = engine_module.create_engine(
        replace(weights, graphs=graphs), DetectionSettings(threads=1)
    )
    assert isinstance(engine, TorchEngine)


def test_a_missing_device_is_an_error():
    with pytest.raises(FgbrError, match="cuda:99: torch finds"):
        devices.select_device("cuda:99")
