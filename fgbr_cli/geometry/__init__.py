"""Boxes, polygons and image transforms."""
