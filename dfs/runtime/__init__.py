"""The ports, on a real operating system."""
