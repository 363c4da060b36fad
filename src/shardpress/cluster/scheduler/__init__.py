"""The scheduler's plugin, which holds the jobs and deals their tasks out."""
