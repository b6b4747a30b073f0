"""The gateway: a client of the cluster that speaks HTTP, and serves the dashboard."""

SERVICE = "gateway"  # The name under which the namenode knows the gateway's URL.
