"""Labelling, training and adapting."""
