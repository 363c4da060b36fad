"""Saving arrays: each process's part, its deltas against earlier snapshots, and the one commit."""
