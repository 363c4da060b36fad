"""Time `torch.distributed.checkpoint` on one rank, with our writer and reader and with PyTorch's own.

The stall is how long `async_save` takes to return. The sample holds bare bfloat16 weights, which are repeated to fill
the tensors of a transformer. What each writer has saved is loaded and compared.
"""

import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from benchmarks.checkpoints import make_checkpoint, seconds_of
from benchmarks.common import GIB, publish, read_sample
from benchmarks.end_to_end import option_parser, remove
from shardpress.integrations.torch_checkpoint import Reader, Writer

THEIR_THREADS = 8


class Contest:
    def __init__(self, state: dict[str, Any], dest: Path) -> None:
        self.state, self.dest, self.rows = state, dest, []
        self.nbytes = sum(tensor.nbytes for tensor in state.values())
        self.loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}

    def time_saves(self, by: str, make_writer: Callable[[], Any], make_reader: Callable[[], Any], rounds: int) -> None:
        times = []
        for _ in range(rounds + 1):
            remove(self.dest)
            times += seconds_of(lambda: dcp.save(self.state, storage_writer=make_writer()), 0, lambda _: None)
        stored_nbytes = sum(path.stat().st_size for path in self.dest.rglob("*") if path.is_file())
        self.add("save", by, times, percent=round(100 * stored_nbytes / self.nbytes, 1))
        self.add("load", by, seconds_of(partial(self.load, make_reader), rounds, self.check))

    def time_stalls(self, by: str, make_writer: Callable[[], Any], make_reader: Callable[[], Any], rounds: int) -> None:
        def save() -> None:
            start = time.perf_counter()
            future = dcp.async_save(self.state, storage_writer=make_writer())
            stalls.append(time.perf_counter() - start)
            future.result()

        stalls, times = [], []
        for _ in range(rounds + 1):
            remove(self.dest)
            times += seconds_of(save, 0, lambda _: None)
        self.check(self.load(make_reader))
        self.add("stall", by, stalls)
        self.add("async save", by, times)

    def load(self, make_reader: Callable[[], Any]) -> dict[str, Any]:
        dcp.load(self.loaded, storage_reader=make_reader())
        return self.loaded

    def check(self, loaded: dict[str, Any]) -> None:
        for name, tensor in self.state.items():
            assert torch.equal(loaded[name].view(torch.int16), tensor.view(torch.int16)), name
            loaded[name].zero_()

    def add(self, job: str, by: str, times: list[float], **facts: float) -> None:
        seconds = statistics.median(times[1:])
        row = {"job": job, "by": by, "gbps": round(self.nbytes / seconds / 1e9, 2), "seconds": round(seconds, 3)}
        self.rows.append(row | {"first_seconds": round(times[0], 3)} | facts)
        print(self.rows[-1], file=sys.stderr)


def main() -> None:
    parser = option_parser(__doc__, room="1.1 times", rounds=5)
    parser.add_argument("--their-rounds", type=int, default=1, help="those of PyTorch's writer and reader")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.set_defaults(gib=4)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    state = make_checkpoint(read_sample(options.sample, GIB), options.gib * GIB, options.device)

    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        contest = Contest(state, dest := Path(folder, "checkpoint"))
        ours = "shardpress", partial(Writer, dest), partial(Reader, dest), options.rounds
        contest.time_saves(*ours)
        contest.time_stalls(*ours)
        writer, rest = partial(dcp.FileSystemWriter, dest), (partial(dcp.FileSystemReader, dest), options.their_rounds)
        contest.time_saves("FileSystemWriter", writer, *rest)
        contest.time_stalls("FileSystemWriter", writer, *rest)
        # Its best settings: several threads, and one writer that keeps its pinned copy of the state.
        tuned = writer(thread_count=THEIR_THREADS, cache_staged_state_dict=options.device == "cuda")
        contest.time_saves("FileSystemWriter, tuned", lambda: tuned, *rest)
        contest.time_stalls("FileSystemWriter, tuned", lambda: tuned, *rest)
    title = f"{len(state)} tensors, {contest.nbytes / GIB:.1f} GiB from {options.device} in {options.dir}"
    publish(title, contest.rows, options.json, nbytes=contest.nbytes, torch=str(torch.__version__))


if __name__ == "__main__":
    main()
