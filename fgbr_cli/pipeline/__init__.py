"""The stream processor, its scheduler, and the `Pipeline` that drives them."""
