"""The work that simulated clients and workers do while the faults strike."""
