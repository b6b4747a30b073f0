"""What clients ask about files."""
