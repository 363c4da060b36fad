"""The lists of a dataset, which are trees of pages: entries, shards, pieces and snapshots."""
