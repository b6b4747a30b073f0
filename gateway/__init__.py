"""The gateway: a client of the cluster that speaks HTTP, and serves the dashboard."""
