"""Keeping each chunk consistent and replicated."""
