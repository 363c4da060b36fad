"""A client's side: submitting jobs, following them, and driving those on its own arrays."""
