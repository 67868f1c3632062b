"""The self-check that a GPU must pass before it is used: a fixed input, against the CPU.

The expected outputs are computed and not shipped, because they differ for each weights file.
"""

import json
from contextlib import suppress
from importlib.metadata import version

import cv2
import numpy as np
import torch
from av import VideoFrame

from fgbr_cli.background.bs_rnn_torch import TorchBsRnn
from fgbr_cli.background.stabilization import Tau
from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.devices import CapturedGraph, describe_error, select_device
from fgbr_cli.inference.engine import count_usable_cores
from fgbr_cli.inference.torch_engine import TorchEngine
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory, save_json
from fgbr_cli.structures import Array
from fgbr_cli.video.picture import DecodedPicture

MAX_RELATIVE_ERROR = 0.05  # an output's RMS error, over the standard deviation of its values

_IMAGE_SIZE = (256, 128)
_JITTER = Tau(0.004, -0.002)
_WINDOWS = np.array([[0.1, 0.2, 0.4, 0.9], [0.9, 0.1, 0.5, 0.7], [0.3, 0.3, 0.7, 1.1]], np.float32)


def create_gpu_engine(weights: Weights, settings: DetectionSettings) -> TorchEngine:
    """Return an engine on the CUDA device of `settings`, or raise `FgbrError` with the reason.

    A comparison's verdict is cached by device, versions and weights. An exception is not, since
    its cause, such as memory that another process holds, may pass.
    """
    name = "cuda" if settings.device == "auto" else settings.device
    device, thread_count = select_device(name), settings.threads or count_usable_cores()
    try:
        engine = TorchEngine(weights, device, thread_count)
        weights_path = get_weights_path(settings.weights)
        versions = version("fgbr"), version("timm")
        key = compute_cache_key(_describe_device(device), versions, weights_path)
        if (mismatch := _read_verdict(key)) is None:
            reference = TorchEngine(weights, torch.device("cpu"), thread_count)
            mismatch = find_mismatch(engine, reference, weights)
            with suppress(OSError):  # without a writable cache, every run checks
                save_json(get_cache_directory("devices") / f"{key}.json", mismatch)
    except FgbrError:
        raise
    except Exception as error:
        mismatch = describe_error(error)
    if mismatch:
        raise FgbrError(f"device {name} failed its self-check: {mismatch}", parameter="device")
    return engine


def find_mismatch(engine: TorchEngine, reference: TorchEngine, weights: Weights) -> str:
    """Return which output of `engine` differs from that of `reference`, or "" if none does."""
    for name, error in measure_errors(engine, reference, weights).items():
        if not error <= MAX_RELATIVE_ERROR:
            return f"its {name} differ from the CPU's by {error:.0%}"
    return ""


def measure_errors(
    engine: TorchEngine, reference: TorchEngine, weights: Weights
) -> dict[str, float]:
    """Return the relative error of each output on the fixed input."""
    # The graphs are captured on other pixels, so a replay that ignores its input is caught.
    for _ in range(CapturedGraph.WARM_UP_STEPS + 1):
        _run_stages(engine, weights, seed=0)
    actual, expected = (_run_stages(each, weights, seed=1) for each in (engine, reference))
    return {
        name: float(np.sqrt(np.mean((actual[name] - values) ** 2)) / max(values.std(), 1e-3))
        if actual[name].shape == values.shape
        else float("inf")
        for name, values in expected.items()
    }


def _run_stages(engine: TorchEngine, weights: Weights, seed: int) -> dict[str, Array]:
    """Run a smooth random scene with a pasted object through the background and every network."""
    random, settings = np.random.default_rng(seed), BackgroundSettings()
    scene = cv2.resize(random.integers(256, size=(8, 16, 3), dtype=np.uint8), _IMAGE_SIZE)
    frame = scene.copy()
    frame[40:100, 60:90] = cv2.resize(
        random.integers(256, size=(6, 3, 3), dtype=np.uint8), (30, 60)
    )
    image, rnn = (
        engine.upload(frame),
        TorchBsRnn(scene, settings.rho, settings.epsilon, engine.device),
    )
    rnn.apply_exposure(np.full(3, 1.02), np.ones(3))
    freeze_mask = (frame[..., 0] > 128).view(np.uint8)
    background = rnn.warp_to_frame(rnn.update(image, 1.0, freeze_mask), _JITTER, image)
    foreground = engine.compute_foreground(image, background)
    images, foregrounds = ([each, engine.flip(each)] for each in (image, foreground))
    _, logits, deltas = zip(*engine.run_gating(images, foregrounds, -np.inf), strict=True)
    refined = engine.run_refining([image], [background], _WINDOWS, np.zeros(len(_WINDOWS), int))
    outputs = {
        "converted frames": _convert_frame(engine, frame),
        "backgrounds": engine.download(background),
        "resized images": engine.download(engine.resize(image, (96, 48))),
        "crops": engine.download(engine.crop(image, _WINDOWS[0], 32)),
        "first-stage scores": np.concatenate(logits),
        "first-stage boxes": np.concatenate(deltas),
        "second-stage scores": refined[0],
        "second-stage boxes": refined[1],
    }
    if weights.recipe.has_classifier:
        crop = cv2.resize(frame, (weights.recipe.classifier_crop,) * 2)
        outputs["class scores"] = engine.run_classifying(crop[None])
    return {name: values.astype(np.float32) for name, values in outputs.items()}


def _convert_frame(engine: TorchEngine, frame: Array) -> Array:
    planes: Array = cv2.cvtColor(cv2.resize(frame, None, fx=2.5, fy=2.5), cv2.COLOR_RGB2YUV_I420)
    stored = VideoFrame.from_numpy_buffer(planes, "yuv420p")
    picture = DecodedPicture(stored, (stored.width, stored.height))
    if (image := engine.convert_picture(picture, _IMAGE_SIZE)) is None:
        return picture.rgb_region((0, 0, *picture.size), _IMAGE_SIZE)
    return engine.download(image)


def _describe_device(device: torch.device) -> str:
    properties = torch.cuda.get_device_properties(device)
    libraries = torch.__version__, torch.version.cuda, torch.backends.cudnn.version()
    return json.dumps([properties.name, str(properties.uuid), *libraries])


def _read_verdict(key: str) -> str | None:
    with suppress(OSError, ValueError):
        return str(json.loads((get_cache_directory("devices") / f"{key}.json").read_text()))
    return None
