"""The workers' plugin, which runs tasks on the executor."""
