"""Finding sources on a mounted file system, and what is particular to them."""
