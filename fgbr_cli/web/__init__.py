"""The scene editor: a page served on the loopback interface."""
