"""Reading and writing video: frame sources, decoding, color conversion and encoding."""
