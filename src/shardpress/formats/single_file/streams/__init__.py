"""Long streams on a GPU: the host's side of each format's stream.cu."""
