"""The executor, which moves every byte: its lanes, their memory, the pipeline, and the recipes that it runs."""
