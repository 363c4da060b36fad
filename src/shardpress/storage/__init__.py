"""Local and remote bytes."""
