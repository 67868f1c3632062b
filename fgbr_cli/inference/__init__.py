"""The weights file, and the engines that run its networks."""
