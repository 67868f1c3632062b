"""The two stages as stateless torch modules."""
