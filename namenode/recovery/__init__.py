"""Surviving the loss of the database that holds the log."""
