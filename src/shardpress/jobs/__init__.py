"""Plans, reports, and running a job in this process."""
