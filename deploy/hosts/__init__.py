"""A cluster on machines of its own: creating its secrets, joining hosts, connecting users."""
