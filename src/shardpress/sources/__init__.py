"""Selecting, scanning and recognising input."""
