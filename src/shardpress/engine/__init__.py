"""Moves batches through lanes, on a GPU or on the CPU."""
