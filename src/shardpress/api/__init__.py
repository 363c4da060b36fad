"""The public calls, `Job` and `Dataset`."""
