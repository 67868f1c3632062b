"""Clock times, time bins and the times in file names."""
