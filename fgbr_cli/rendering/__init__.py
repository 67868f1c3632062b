"""Overlays and other video outputs."""
