"""CPU milliseconds per frame for decoding and for each conversion, on one thread.

Usage: python benchmarks/decoding.py VIDEO...
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice

import cv2

from fgbr_cli import VideoReader
from fgbr_cli.structures import Picture

FRAME_COUNT = 100


def measure_conversion(pictures: list[Picture], convert: Callable[[Picture], object]) -> float:
    start = time.process_time()
    for picture in pictures:
        convert(picture)
    return (time.process_time() - start) * 1000 / len(pictures)


def convert_center(picture: Picture, width: int, height: int) -> object:
    region = width // 4, height // 4, 3 * width // 4, 3 * height // 4
    return picture.rgb_region(region, (256, 144))


def main() -> None:
    cv2.setNumThreads(1)
    for path in sys.argv[1:]:
        with VideoReader(path) as reader:
            start = time.process_time()
            frame_count = sum(1 for _ in reader)
            decode_ms = (time.process_time() - start) * 1000 / frame_count
            pictures = [frame.picture for frame in islice(reader, FRAME_COUNT)]
        width, height = reader.source.size
        conversions: dict[str, Callable[[Picture], object]] = {
            "160x90 luma": lambda picture: picture.gray((160, 90)),
            "512x288 RGB": lambda picture: picture.rgb((512, 288)),
            "central quarter as 256x144 RGB": partial(convert_center, width=width, height=height),
        }
        print(f"{path} ({width}x{height})\n  decode: {decode_ms:.2f}")
        for name, convert in conversions.items():
            print(f"  {name}: {measure_conversion(pictures, convert):.2f}")


if __name__ == "__main__":
    main()
