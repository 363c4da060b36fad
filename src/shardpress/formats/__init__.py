"""The stored formats. Each lists chunks for the executor, and owns no thread, buffer or stream."""
