"""Writing a dataset from files, a pipe or arrays."""
