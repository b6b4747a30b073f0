"""What the namenode knows about chunkservers, and how it gives them orders."""
