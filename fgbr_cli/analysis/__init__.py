"""From tracked boxes to results: trajectories, counts, speeds, events, searches and metrics."""
