"""Readers and writers that follow the formats' specifications alone."""
