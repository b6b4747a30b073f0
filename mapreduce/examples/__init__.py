"""The built-in jobs. Each is an ordinary `Job`, written to be read and copied."""
