"""Containers frame encoded chunks into files."""
