"""Foreground masks from an image and its background."""
