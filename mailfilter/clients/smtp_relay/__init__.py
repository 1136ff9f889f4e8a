"""The client of the next hop."""
