"""What the checkpoints of real training runs take."""
