import struct

import cv2
import numpy as np
import pytest
from av import VideoFrame
from hypothesis import given
from hypothesis import strategies as st
from videos import SIZE, create_background, create_moving_square, write_video

from fgbr_cli import VideoReader
from fgbr_cli.video.color import BT2020_TAG, HLG_TAG, PQ_TAG
from fgbr_cli.video.picture import DecodedPicture, Orientation, get_plane


def create_yuv_frame(image):
    return VideoFrame.from_ndarray(image, "rgb24").reformat(format="yuv420p", threads=1)


@pytest.mark.parametrize("matrix_tag", [0, 2, 3, 8, 14])
@pytest.mark.parametrize("transfer_tag", [0, 9, PQ_TAG])
def test_invalid_color_tags_are_read_as_unspecified(matrix_tag, transfer_tag):
    frame = create_yuv_frame(create_background())
    frame.colorspace, frame.color_trc = matrix_tag, transfer_tag
    picture = DecodedPicture(frame, SIZE)
    for image in (picture.rgb(), picture.rgb_region((0, 0, *SIZE))):
        assert cv2.absdiff(image, create_background()).mean() < 4


def test_later_conversions_do_not_overwrite_a_returned_image():
    pictures = [DecodedPicture(create_yuv_frame(create_background(seed=n)), SIZE) for n in range(4)]
    image = pictures[0].rgb()
    expected = image.copy()
    for picture in pictures[1:]:
        picture.rgb()
    np.testing.assert_array_equal(image, expected)


@given(st.integers(0, 3), st.booleans(), st.data())
def test_a_region_is_the_crop_of_the_oriented_image(turns, is_mirrored, data):
    stored = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    displayed = np.rot90(stored[:, ::-1] if is_mirrored else stored, turns)
    height, width = displayed.shape[:2]
    left, top = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    right, bottom = data.draw(st.integers(left + 1, width)), data.draw(st.integers(top + 1, height))
    frame = VideoFrame.from_ndarray(stored, "rgb24")
    picture = DecodedPicture(frame, (width, height), Orientation(turns, is_mirrored))
    region = picture.rgb_region((left, top, right, bottom))
    np.testing.assert_array_equal(region, displayed[top:bottom, left:right])


@pytest.mark.parametrize("region", [(-1, 0, 5, 5), (0, 0, 161, 5), (4, 4, 4, 8)])
def test_a_region_outside_the_frame_is_rejected(region):
    with pytest.raises(ValueError, match="outside"):
        DecodedPicture.from_array(create_background()).rgb_region(region)


def test_a_thumbnail_averages_noise():
    noise = np.random.default_rng(0).normal(128, 10, (1080, 1920)).astype(np.uint8)
    thumbnail = DecodedPicture.from_array(noise).gray((160, 90))
    assert thumbnail.shape == (90, 160) and thumbnail.std() < 2


@pytest.mark.parametrize(
    "coefficients",
    [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)]
    + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)],
)
def test_every_display_matrix_is_applied(coefficients, tmp_path):
    a, b, c, d = coefficients
    (stored,) = create_moving_square(1)
    data = bytearray((path := write_video(tmp_path / "a.mp4", [stored])).read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(data)
    # ISO 14496-12: the stored pixel (x, y) is displayed at (a x + c y, b x + d y).
    y, x = np.indices(stored.shape[:2])
    columns, rows = a * x + c * y, b * x + d * y
    expected = np.empty((np.ptp(rows) + 1, np.ptp(columns) + 1, 3), np.uint8)
    expected[rows - rows.min(), columns - columns.min()] = stored
    for rotate in (0, 90):
        with VideoReader(path, rotate=rotate) as video:
            picture = video.first_picture
        for image in (picture.rgb(), picture.yuv(video.source.size).rgb()):
            assert cv2.absdiff(image, np.rot90(expected, -rotate // 90)).mean() < 5


# ITU-R BT.2408, table 1: the signal levels of an 18% gray card and of reference white.
@pytest.mark.parametrize(
    ("transfer_tag", "signal", "expected"),
    [
        (PQ_TAG, 0.38, 255 * (26 / 203) ** (1 / 2.4)),
        (HLG_TAG, 0.38, 255 * (26 / 203) ** (1 / 2.4)),
        (PQ_TAG, 0.58, 241),
        (HLG_TAG, 0.75, 241),
        (PQ_TAG, 1.0, 255),
        (HLG_TAG, 0.0, 0),
    ],
)
def test_hdr_is_tone_mapped(transfer_tag, signal, expected):
    frame = VideoFrame(32, 16, "yuv420p10le")
    for index, value in enumerate((round(64 + 876 * signal), 512, 512)):
        get_plane(frame, index, 10)[:] = value
    frame.colorspace, frame.color_primaries, frame.color_trc = BT2020_TAG, BT2020_TAG, transfer_tag
    picture = DecodedPicture(frame, (32, 16))
    for image in (picture.rgb(), picture.gray((8, 4)), picture.yuv((32, 16)).rgb()):
        assert np.abs(image - float(expected)).max() < 3.5
