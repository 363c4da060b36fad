"""The service: starting and finding clusters, their settings and keys, the dashboard and the metrics."""
