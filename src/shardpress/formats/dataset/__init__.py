"""The stored format: root, pages, shard indexes and shards. docs/format.md is its specification."""
