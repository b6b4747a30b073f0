"""Whole trials. Each starts a cluster from a seed, runs a workload under faults, and checks it."""
