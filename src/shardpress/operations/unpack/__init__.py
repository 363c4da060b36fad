"""Taking compressed sources for their content: storing that in a dataset, and comparing it with one."""
