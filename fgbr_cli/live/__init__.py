"""Live cameras: capture, analysis as frames arrive, and crash-safe results."""
