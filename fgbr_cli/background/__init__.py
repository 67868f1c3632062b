"""The background model of a fixed camera, and foreground segmentation on top of it."""
