"""Time bins that follow the local clock, including days of 23 and 25 hours."""

from datetime import tzinfo

from fgbr_cli.timestamps.clock import from_seconds


def get_bin_edges(time: float, length: float, zone: tzinfo | None) -> tuple[float, float]:
    """Return the start and end of the bin that contains `time`.

    Times are seconds as `clock.to_seconds` returns them, and `length` is whole seconds.
    """
    if zone is None:
        start = time - time % length
        return round(start), round(start + length)

    def get_utc_offset(seconds: float) -> float:
        offset = from_seconds(seconds, zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    offsets = {get_utc_offset(time + index * length) for index in (-2, 0, 2)}
    if len(offsets) == 1:
        start = time - (time + min(offsets)) % length
        return round(start), round(start + length)
    edges = []
    for offset in offsets:
        for index in range(-2, 4):
            edge = ((time + offset) // length + index) * length - offset
            # An edge at which the clocks go forward is never displayed, but is still an edge.
            if get_utc_offset(edge) == offset or (
                get_utc_offset(edge - 1) == offset < get_utc_offset(edge)
            ):
                edges.append(edge)
    return max(edge for edge in edges if edge <= time), min(edge for edge in edges if edge > time)
