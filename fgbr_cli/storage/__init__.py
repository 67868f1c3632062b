"""Atomic writes, directory scanning, caches and result directories."""
