"""Where a job's tasks run. Dask is imported only if they run there."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.local import run_here
from shardpress.coordinator.plan import Plan
from shardpress.cuda.discovery import require_gpu_stack
from shardpress.engine.engine import PROCESS_ENGINES, check_device_choice
from shardpress.errors import UsageError
from shardpress.sizes import GIB, whole_number

if TYPE_CHECKING:
    from distributed import Client

Workers = int | Literal["auto"] | None

CLUSTER_FROM_NBYTES = 4 * GIB


@dataclass(frozen=True)
class Placement:
    device: str
    client: "Client | None"
    workers: Workers

    @classmethod
    def choose(cls, device: str, client: "Client | None", workers: Workers) -> Self:
        check_device_choice(device)
        if workers is not None and workers != "auto":
            workers = whole_number(workers, "workers")
        if client is not None and workers is not None:
            raise UsageError("give a client or a number of workers, not both")
        if client is not None or (workers is None and "distributed" in sys.modules):
            from shardpress.cluster.connect import check_client, current_client

            client = current_client() if client is None else check_client(client)
        return cls(device, client, workers)

    def run(self, plan: Plan, job_id: str, effort: Effort) -> list[Any]:
        starts_cluster = plan.nbytes >= CLUSTER_FROM_NBYTES if self.workers == "auto" else bool(self.workers)
        if self.client is None and not starts_cluster:
            engine = PROCESS_ENGINES.get(self.device)
            effort.tracker.start(plan.nbytes)
            return run_here(plan, engine, effort)

        from shardpress.cluster.connect import started
        from shardpress.cluster.runner import run_on_cluster

        if self.client is None and self.device == "gpu":
            require_gpu_stack()
        count = None if self.workers == "auto" else self.workers
        with started(count, self.device) if self.client is None else nullcontext(self.client) as client:
            effort.tracker.start(plan.nbytes)
            return run_on_cluster(plan, client, self.device, job_id, effort)
