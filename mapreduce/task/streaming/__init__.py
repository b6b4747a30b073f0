"""Hadoop Streaming: any programs as mapper and reducer, with lines of bytes between them."""
