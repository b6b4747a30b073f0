"""The faults that a trial injects into a simulated cluster."""
