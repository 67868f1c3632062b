"""Preprocessing and postprocessing around the networks."""
