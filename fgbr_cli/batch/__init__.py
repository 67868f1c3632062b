"""Detection over a directory of recordings, in parallel and resumable."""
