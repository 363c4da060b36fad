"""Trying the codecs on a sample."""
