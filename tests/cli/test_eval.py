import json

import numpy as np
import pytest
from format_samples import (
    CAR,
    COCO,
    DETRAC,
    MOT,
    PERSON,
    VAN,
    create_results,
    write_file,
    write_image,
    write_results,
)
from PIL import Image
from videos import write_images, write_video

from fgbr_cli.structures import Detections, Gap, Source, Summary

EMPTY = Detections.create()
ONE_VAN = Detections.create([[10, 20, 50, 50]], 0.9, VAN, 1)


@pytest.fixture
def pair(tmp_path):
    result = write_results(tmp_path / "results/MVI_1.json", create_results(ONE_VAN, EMPTY, EMPTY))
    return write_file(tmp_path / "true/MVI_1.xml", DETRAC), result


@pytest.fixture
def run_eval(fgbr):
    def invoke(*arguments):
        run = fgbr("eval", *arguments, "-o", "-")
        assert run.exit_code == 0, run.stderr
        return json.loads(run.stdout)

    return invoke


@pytest.mark.slow
def test_tables_metrics_and_plot(fgbr, pair, tmp_path):
    run = fgbr("eval", *pair, "-o", tmp_path / "s.json", "--plot", tmp_path / "pr.png")
    assert (run.exit_code, run.stderr) == (0, "")
    assert run.stdout.splitlines()[1].split()[1:6] == ["detrac", "3", "3", "33.3", "33.3"]
    metrics = json.loads((tmp_path / "s.json").read_text())
    assert [(row["class"], row["ap70"]) for row in metrics["classes"]] == [
        *(("bus", 0), ("truck", 0), ("van", 1))
    ]
    assert metrics["tracks"][0]["misses"] == 2
    with Image.open(tmp_path / "pr.png") as plot:
        assert np.ptp(np.asarray(plot.convert("RGB")), axis=2).any()  # the curve is in color


def test_options(run_eval, pair):
    metrics = run_eval(*pair, "--conf", "0.95", "--rules", "coco", "--no-tracks")
    assert (metrics["boxes"][0]["recall"], metrics["boxes"][0]["rules"]) == (0, "coco")
    assert "tracks" not in metrics


def test_directories_are_paired_by_name(fgbr, run_eval, pair):
    truth, result = (path.parent for path in pair)
    write_file(truth / "MVI_10.xml", DETRAC)
    write_file(truth / "MOT-02/gt/gt.txt", MOT)
    write_results(result / "MVI_10_Det_fgbr.txt", create_results(EMPTY), "detrac")
    write_image(result / "chart.png")
    assert "0 results named MOT-02" in fgbr("eval", truth, result).stderr
    write_results(result / "MOT-02.mp4.json", create_results(Detections.create([[10, 20, 30, 70]])))
    aps = [row["ap50"] for row in run_eval(truth, result)["boxes"]]
    assert aps == pytest.approx([1 / 3, 0, 1 / 2, 5 / 18])


@pytest.mark.parametrize("format", ["json", "coco"])
def test_stills_of_different_sizes_detected_as_a_directory(run_eval, tmp_path, format):
    """Frames go by file name and have the first image's size, whatever the labels' ids are."""
    write_image(tmp_path / "images/a.png", (100, 80))
    write_image(tmp_path / "images/b.png", (200, 320))
    detections = Detections.create([[10, 20, 40, 60], [50, 5, 70, 25]], 0.9, [CAR, PERSON])
    source = Source(str(tmp_path / "images"), 100, 80)
    result = write_results(
        tmp_path / "a.json", create_results(detections[:1], detections[1:]), format, source
    )
    assert run_eval(write_file(tmp_path / "labels.json", COCO), result)["boxes"][0]["ap50_95"] == 1


def test_results_from_another_split_are_refused(fgbr, run_eval, tmp_path):
    for split in ("val", "test"):
        write_image(tmp_path / f"images/{split}/a.png")
        write_file(tmp_path / f"labels/{split}/a.txt", "0 0.3 0.4375 0.4 0.375\n")
    truth = write_file(tmp_path / "data.yaml", "val: images/val\ntest: images/test\nnames: [car]\n")
    source = Source(str(tmp_path / "images/test"), 100, 80)
    result = write_results(tmp_path / "a.json", create_results(ONE_VAN), source=source)
    assert "was not made from" in fgbr("eval", truth, result).stderr
    assert run_eval(truth, result, "--split", "test")["boxes"][0]["ap70"] == 1


@pytest.mark.parametrize(
    ("frames", "summary", "warning"),
    [
        ([ONE_VAN] * 3, Summary(3, complete=False), "did not finish"),
        ([ONE_VAN] * 3, Summary(3, (Gap(0, 1, "damaged"),)), "could not be read completely"),
        ([EMPTY] * 3, None, "has no car, van, bus, truck"),
        ([ONE_VAN], None, "count as missed"),
        ([ONE_VAN] * 6, None, "50% of its boxes after frame 3"),
        ([ONE_VAN, Detections.create(ONE_VAN.boxes, 0.5, CAR)], None, "conf of 0.01"),
    ],
)
def test_suspect_results_get_a_warning(fgbr, pair, frames, summary, warning):
    write_results(pair[1], create_results(*frames), summary=summary)
    run = fgbr("eval", *pair)
    assert run.exit_code == 0
    assert warning in run.stderr


def test_invalid_arguments(fgbr, pair, tmp_path):
    truth, result = pair
    for arguments, status, message in [
        ((truth,), 2, "give a RESULT"),
        ((truth, result, "--plot", "a.gif"), 2, ".png"),
        ((result, truth), 1, "the labels come first"),
        ((truth, tmp_path / "lost.json"), 1, "lost.json: No such file"),
        ((truth, result, "-o", result, "--force"), 1, "inputs are never replaced"),
        ((truth, result.parent, "-o", result, "--force"), 1, "inputs are never replaced"),
    ]:
        run = fgbr("eval", *arguments)
        assert (run.exit_code, message in run.stderr) == (status, True), run.stderr
    assert json.loads(result.read_text())["format"] == "fgbr-detections"


def create_stripes(*levels):
    """An RGB frame of eight equally wide stripes."""
    return np.tile(np.repeat(np.uint8(levels), 4)[None, :, None], (16, 1, 3))


TRUE_MASK = create_stripes(255, 255, 255, 50, 0, 0, 85, 170)
MASK = create_stripes(255, 255, 127, 255, 0, 0, 255, 255)


def test_masks_by_cdnet_rules(run_eval, tmp_path):
    truth = write_video(tmp_path / "t.mkv", [TRUE_MASK[..., 0]] * 2, codec="ffv1", pix_fmt="gray")
    (row,) = run_eval(truth, write_images(tmp_path / "masks", [MASK] * 2))["masks"]
    thirds = {"precision": 2, "recall": 2, "f_measure": 2, "specificity": 2}
    thirds |= {"false_positive_rate": 1, "false_negative_rate": 1, "wrong_share": 1}
    assert {key: 3 * row[key] for key in thirds} == pytest.approx(thirds)


def test_a_cdnet_directory_selects_the_frames(run_eval, tmp_path):
    write_images(tmp_path / "highway/groundtruth", [TRUE_MASK] * 3, "gt{:06}.png")
    write_file(tmp_path / "highway/temporalROI.txt", "2 3")
    masks = write_images(tmp_path / "masks", [0 * TRUE_MASK, TRUE_MASK, TRUE_MASK], "bin{:06}.png")
    assert run_eval(tmp_path / "highway", masks)["masks"][0]["f_measure"] == 1


@pytest.mark.parametrize(
    ("masks", "message"), [([MASK], "ends after 1 frames"), ([MASK[:8]] * 2, "are 32x8")]
)
def test_masks_that_do_not_fit(fgbr, tmp_path, masks, message):
    truth = write_images(tmp_path / "true", [TRUE_MASK] * 2)
    run = fgbr("eval", truth, write_images(tmp_path / "masks", masks))
    assert (run.exit_code, message in run.stderr) == (1, True)


@pytest.mark.parametrize("name", ["tracks.txt", "tracks.json"])
def test_a_result_before_its_mot_labels_is_refused(fgbr, tmp_path, name):
    truth = write_file(tmp_path / "gt.txt", MOT)
    result = write_results(tmp_path / name, create_results(ONE_VAN))
    assert fgbr("eval", truth, result).exit_code == 0
    swapped = fgbr("eval", result, truth)
    assert swapped.exit_code == 1 and "the labels come first" in swapped.stderr
