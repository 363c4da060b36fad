"""Whole jobs of one kind, and what `auto` chooses for them."""
