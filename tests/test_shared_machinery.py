"""Features use the executor, its budget and the storage layer. They have no threads, buffers or I/O of their own."""

import re
from pathlib import Path

import pytest

import shardpress

PACKAGE = Path(shardpress.__file__).parent
MACHINERY = ("engine/", "storage/", "cuda/", "native/", "threads.py")

THREADS = {
    "cli/output.py": "a timer ends a command whose output is blocked",
    "cluster/client/block_graph.py": "it is the pool of Dask's local scheduler",
    "cluster/client/driven_job.py": "it tells the scheduler of a job that runs in the client",
    "cluster/client/link.py": "it follows the jobs that run on the cluster",
    "cluster/scheduler/job_store.py": "SQLite must not block the scheduler's event loop",
    "cluster/threads.py": "planning must not block the scheduler's event loop",
    "formats/zarr/leases.py": "it renews a lease while the job works",
    "integrations/fsspec/read_ahead.py": "it waits for the lanes while the caller reads the window before",
    "jobs/handle.py": "a job runs in a thread, so that its caller can take signals",
    "operations/compress/early.py": "it feeds the executor while the scan goes on",
    "operations/snapshot/piece_index.py": "a timer frees the table that a worker keeps between tasks",
}
PINNED_MEMORY = {"integrations/torch_checkpoint/host_memory.py": "a whole state waits there while training goes on"}
FSSPEC = {f"integrations/fsspec/{name}.py": "it serves fsspec's users" for name in ("filesystem", "places", "urls")}


@pytest.mark.parametrize(
    ("pattern", "exceptions"),
    [
        (r"\b(Threads?|Timer|\w+PoolExecutor)\(", THREADS),
        (r"(?<!lane)\.pinned\(", PINNED_MEMORY),
        (r"(?m)^ *(import|from) fsspec\b", FSSPEC),
    ],
    ids=["threads", "pinned memory", "fsspec"],
)
def test_only_the_listed_modules_go_around_the_shared_machinery(pattern, exceptions):
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
    users = {name for name, source in sources.items() if re.search(pattern, source) and not name.startswith(MACHINERY)}
    assert users == exceptions.keys()
