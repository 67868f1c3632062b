"""Decoded pixels, converted only on request and only at the requested size."""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.video.reformatter import ColorRange

from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.structures import Array, Picture, Size
from fgbr_cli.video import color

Region = tuple[int, int, int, int]  # left, top, right, bottom in pixels

# Pixel formats with separate Y, U and V planes, and their bit depths.
_PLANAR_BIT_DEPTHS = {
    f"{prefix}{subsampling}p{suffix}": bit_depth
    for subsampling in (411, 420, 422, 440, 444)
    for prefix, suffix, bit_depth in (
        ("yuv", "", 8),
        ("yuvj", "", 8),
        ("yuv", "10le", 10),
        ("yuv", "12le", 12),
    )
}
_LUMA_GAIN = 255 / 219  # from the limited range, which starts at 16, to the full range
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_MIN_AVERAGED_ROWS = 4  # per output pixel of a thumbnail; further rows are skipped


class Orientation(NamedTuple):
    """From stored to displayed pixels: a horizontal flip, then anticlockwise quarter turns."""

    turns: int = 0
    is_mirrored: bool = False

    @classmethod
    def from_frame(cls, frame: VideoFrame) -> "Orientation":
        """Read the display matrix. `frame.rotation` alone mistakes a flip for a rotation."""
        side_data: Any = frame.side_data.get("DISPLAYMATRIX")
        if side_data is None:
            return cls()
        a, b, _, c, d = np.frombuffer(side_data, np.int32, 5).tolist()
        is_mirrored = a * d < b * c
        angle = math.atan2(b, -a) if is_mirrored else math.atan2(-b, a)
        return cls(round(angle / (math.pi / 2)) % 4, is_mirrored)

    def rotate_clockwise(self, degrees: int) -> "Orientation":
        return Orientation((self.turns - degrees // 90) % 4, self.is_mirrored)

    def transform_size(self, size: Size) -> Size:
        """Map a stored size to the displayed one, or the reverse."""
        return (size[1], size[0]) if self.turns % 2 else size

    def transform_image(self, image: Array) -> Array:
        """Map a stored image to the displayed one."""
        if self.is_mirrored:
            image = cv2.flip(image, 1)
        return cv2.rotate(image, _ROTATIONS[self.turns]) if self.turns else image

    def invert_region(self, region: Region, size: Size) -> Region:
        """Map a region of a displayed image of `size` to the same image before orientation."""
        (left, top, right, bottom), (width, height) = region, size
        for _ in range(self.turns):
            left, top, right, bottom = height - bottom, left, height - top, right
            width, height = height, width
        if self.is_mirrored:
            left, right = width - right, width - left
        return left, top, right, bottom


UPRIGHT = Orientation()


class YuvImage:
    """Limited-range 4:2:0 planes, as encoders take them, with the BT.709 or BT.601 matrix."""

    __slots__ = ("bt709", "data", "planes", "size")

    def __init__(self, size: Size, bt709: bool) -> None:
        width, height = self.size = size
        self.bt709 = bt709
        self.data = np.empty((height * 3 // 2, width), np.uint8)
        self.planes = self.data[:height], *self.data[height:].reshape(2, height // 2, width // 2)

    def rgb(self) -> Array:
        frame = VideoFrame.from_numpy_buffer(self.data, "yuv420p")
        frame.colorspace = color.BT709_TAG if self.bt709 else color.BT601_TAG
        return DecodedPicture(frame, self.size).rgb()


class YuvView(NamedTuple):
    """The planes of a `YuvImage` as views, whose rows may be padded. Do not modify them."""

    planes: tuple[Array, ...]
    bt709: bool

    @property
    def size(self) -> Size:
        return self.planes[0].shape[1], self.planes[0].shape[0]


class DecodedPicture:
    """A `Picture` over a decoder's frame. All sizes and regions are in displayed pixels.

    Args:
        stored: The frame as decoded. Its size may differ from `size` if pixels are not square.
        size: The displayed (width, height).
        orientation: The transform from stored to displayed pixels.
    """

    __slots__ = ("orientation", "size", "stored")

    def __init__(self, stored: VideoFrame, size: Size, orientation: Orientation = UPRIGHT) -> None:
        self.stored = stored
        self.size = size
        self.orientation = orientation

    @classmethod
    def from_array(cls, image: Array) -> "DecodedPicture":
        """Wrap a (height, width, 3) RGB or (height, width) gray uint8 array without copying it."""
        pixel_format = "rgb24" if image.ndim == 3 else "gray"
        stored = VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), pixel_format)
        return cls(stored, (stored.width, stored.height))

    @property
    def is_full_range(self) -> bool:
        return _is_full_range(self.stored)

    def get_yuv_planes(self) -> list[Array] | None:
        """Return views of the stored Y, U and V planes, or None unless they are 8-bit and SDR."""
        frame = self.stored
        if _PLANAR_BIT_DEPTHS.get(frame.format.name) != 8 or color.is_hdr(frame):
            return None
        return [get_plane(frame, index) for index in range(3)]

    def rgb(self, size: Size | None = None) -> Array:
        """Return the whole frame as (height, width, 3) uint8, resized to `size`."""
        if color.is_hdr(self.stored):
            return self.rgb_region((0, 0, *self.size), size)
        stored_size = self.orientation.transform_size(size or self.size)
        return self._orient(self._convert("rgb24", stored_size).to_ndarray())

    def rgb_region(self, region: Region, size: Size | None = None) -> Array:
        """Return `region` as (height, width, 3) uint8, resized to `size`.

        Only the region is converted. It must be non-empty and lie inside the frame.
        """
        left, top, right, bottom = region
        if not (0 <= left < right <= self.size[0] and 0 <= top < bottom <= self.size[1]):
            raise ValueError(f"region {region} is empty or outside a frame of size {self.size}")
        frame, orientation = self.stored, self.orientation
        output_size = orientation.transform_size(size or (right - left, bottom - top))
        frame_size = orientation.transform_size(self.size)
        region = orientation.invert_region(region, self.size)

        def resample(image: Array) -> Array:
            return resize_image(_crop_scaled(image, region, frame_size), output_size)

        if frame.format.name == "rgb24":
            return self._orient(resample(frame.to_ndarray()))
        is_hdr = color.is_hdr(frame)
        if frame.format.name not in _PLANAR_BIT_DEPTHS:
            frame = self._convert("yuv444p10le" if is_hdr else "yuv444p", frame_size)
        bit_depth = _PLANAR_BIT_DEPTHS[frame.format.name]
        samples = cv2.merge([resample(get_plane(frame, index, bit_depth)) for index in range(3)])
        matrix = color.build_yuv_to_rgb_matrix(frame.colorspace, _is_full_range(frame), bit_depth)
        if bit_depth == 8 and not is_hdr:
            return self._orient(cv2.transform(samples, matrix))
        signal = cv2.transform(samples.astype(np.float32), matrix)
        if is_hdr:
            tags = self.stored.color_trc, self.stored.color_primaries
            return self._orient(color.tone_map(signal, *tags))
        return self._orient(cv2.convertScaleAbs(signal.clip(0, None)))

    def gray(self, size: Size | None = None) -> Array:
        """Return full-range luma as (height, width) uint8, area-averaged down to `size`.

        For YUV video only the Y plane is read, so a small thumbnail is cheap.
        """
        frame = self.stored
        stored_size = self.orientation.transform_size(size or self.size)
        pixel_format = frame.format.name
        if pixel_format == "rgb24" or color.is_hdr(frame):
            return cv2.cvtColor(self.rgb_region((0, 0, *self.size), size), cv2.COLOR_RGB2GRAY)
        bit_depth = 8 if pixel_format == "gray" else _PLANAR_BIT_DEPTHS.get(pixel_format)
        if bit_depth is None:
            return self._orient(self._convert("gray", stored_size, out_range="full").to_ndarray())
        row_step = max(1, frame.height // (_MIN_AVERAGED_ROWS * stored_size[1]))
        luma = resize_image(get_plane(frame, 0, bit_depth)[::row_step], stored_size)
        if bit_depth > 8:
            luma = cv2.convertScaleAbs(luma, alpha=2.0 ** (8 - bit_depth))
        if pixel_format != "gray" and not _is_full_range(frame):
            luma = cv2.addWeighted(luma, _LUMA_GAIN, luma, 0, -16 * _LUMA_GAIN)
        return self._orient(luma)

    def yuv(self, size: Size) -> YuvImage:
        """Return a copy to draw on and encode. The width and height of `size` must be even."""
        view = self.view_as_yuv(size)
        image = YuvImage(size, view.bt709)
        for target, plane in zip(image.planes, view.planes, strict=True):
            target[...] = plane
        return image

    def view_as_yuv(self, size: Size) -> YuvView:
        """Like `yuv`, but with the decoder's own memory if that needs no conversion."""
        frame = self.stored
        if color.is_hdr(frame):
            return DecodedPicture.from_array(self.rgb(size)).view_as_yuv(size)
        stored_size = self.orientation.transform_size(size)
        # Changing the matrix costs more than decoding, so a video keeps its own.
        bt709 = frame.format.is_rgb or frame.colorspace not in color.BT601_MATRIX_TAGS
        if (
            frame.format.name != "yuv420p"
            or (frame.width, frame.height) != stored_size
            or frame.color_range == ColorRange.JPEG
            or (bt709 and frame.colorspace != color.BT709_TAG)
        ):
            matrix = "bt709" if bt709 else "smpte170m"
            frame = self._convert("yuv420p", stored_size, out_color_matrix=matrix, out_range="tv")
        planes = (self.orientation.transform_image(get_plane(frame, index)) for index in range(3))
        return YuvView(tuple(planes), bt709)

    def _convert(self, pixel_format: str, stored_size: Size, **scale_options: str) -> VideoFrame:
        frame = self.stored
        is_known = frame.colorspace in color.LUMA_COEFFICIENTS
        matrix_tag = frame.colorspace if is_known else color.UNSPECIFIED_TAG
        graph = _build_conversion_graph(
            threading.get_ident(),
            (frame.width, frame.height, frame.format.name, matrix_tag, frame.color_range),
            (("w", str(stored_size[0])), ("h", str(stored_size[1])), *scale_options.items()),
            pixel_format,
        )
        graph.vpush(frame)
        return graph.vpull()

    def _orient(self, image: Array) -> Array:
        return np.ascontiguousarray(self.orientation.transform_image(image))


def round_size_to_even(size: Size) -> Size:
    """Round up, since 4:2:0 chroma has half the resolution."""
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def convert_to_yuv(pixels: Picture | Array | YuvImage, size: Size) -> YuvImage:
    """Convert to `size`. A `YuvImage` is returned as it is."""
    return pixels if isinstance(pixels, YuvImage) else convert_to_decoded(pixels).yuv(size)


def convert_to_decoded(pixels: Picture | Array) -> DecodedPicture:
    if isinstance(pixels, DecodedPicture):
        return pixels
    return DecodedPicture.from_array(pixels if isinstance(pixels, np.ndarray) else pixels.rgb())


def get_plane(frame: VideoFrame, index: int, bit_depth: int = 8) -> Array:
    """Return a (height, width) view of one plane, without the padding of its rows."""
    plane: Any = frame.planes[index]
    dtype, item_size = (np.uint8, 1) if bit_depth == 8 else (np.uint16, 2)
    shape = plane.height, plane.width
    return np.ndarray(shape, dtype, plane, strides=(plane.line_size, item_size))


def _is_full_range(frame: VideoFrame) -> bool:
    return frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")


def _crop_scaled(image: Array, region: Region, size: Size) -> Array:
    """Crop `region`, which is given for an image of `size`, from an image of any resolution."""
    (left, top, right, bottom), (height, width) = region, image.shape[:2]
    rows = slice(top * height // size[1], -(-bottom * height // size[1]))
    columns = slice(left * width // size[0], -(-right * width // size[0]))
    return image[rows, columns]


@lru_cache(maxsize=128)
def _build_conversion_graph(
    thread_id: int,
    input_properties: tuple[int, int, str, int, int],
    scale_options: tuple[tuple[str, str], ...],
    output_format: str,
) -> Graph:
    """Cached for each thread: building a graph costs more than using it, and it is not reentrant.

    A graph reuses its output buffers. PyAV's `reformat` allocates each one, with an alignment
    that makes glibc's heap grow without bound.
    """
    width, height, input_format, matrix_tag, color_range = input_properties
    tags = {"colorspace": str(matrix_tag), "range": str(color_range)}
    graph = Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add(
            "buffer", video_size=f"{width}x{height}", pix_fmt=input_format, time_base="1", **tags
        ),
        # Recorders write primaries and transfer tags that the scaler rejects and does not need.
        graph.add("setparams", color_primaries="unknown", color_trc="unknown", **tags),
        # The bilinear kernel widens when downscaling, which prevents aliasing.
        graph.add("scale", flags="bilinear", **dict(scale_options)),
        graph.add("format", output_format),
        graph.add("buffersink"),
    ).configure()
    return graph
