"""What every part of a cluster shares: messages, frames, errors, ports and their real adapters."""
