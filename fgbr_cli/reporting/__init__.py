"""Tables, charts, pages, clips and thumbnails, from plain data."""
