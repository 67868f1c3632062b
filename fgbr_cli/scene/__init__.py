"""Lines, zones and ignored regions."""
