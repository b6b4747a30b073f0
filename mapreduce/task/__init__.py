"""What runs inside an attempt, on any engine."""
