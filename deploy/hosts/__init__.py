"""Nodes as processes of their own, and a cluster of them on many machines."""
