"""A Dask preload that closes the web server of a worker, or of a scheduler that has no dashboard."""

from distributed import Scheduler, Worker

from shardpress.cluster.dask_internals import close_web_server


async def dask_setup(server: Scheduler | Worker) -> None:
    await close_web_server(server)
