"""A process group on the loopback interface, whose ranks run the functions that a test sends them."""

import multiprocessing
import os
import pickle
import traceback
from contextlib import suppress
from datetime import timedelta
from unittest import mock

TIMEOUT_SECONDS = 240
PRELOADED = ["torch.distributed.checkpoint.state_dict", "torch.distributed.fsdp", "torch._dynamo"]


class Ranks:
    def __init__(self, count, folder, backend="gloo", has_gpu=False):
        """Ranks without a GPU are forked from a server that has imported PyTorch, since that takes seconds."""
        context = multiprocessing.get_context("spawn" if has_gpu else "forkserver")
        if not has_gpu:
            context.set_forkserver_preload(PRELOADED)
        self._pipes, self._processes = [], []
        for rank in range(count):
            own, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, rank, count, folder / "store", backend, has_gpu))
            with mock.patch.dict(os.environ, {} if has_gpu else {"CUDA_VISIBLE_DEVICES": ""}):
                process.start()
            theirs.close()
            self._pipes.append(own)
            self._processes.append(process)

    def run(self, function, *arguments, **options):
        """Return each rank's result, or None for a rank that has died."""
        for pipe in self._pipes:
            pipe.send_bytes(pickle.dumps((function, arguments, options)))
        answers = list(map(_answer, self._pipes))
        assert not any(failure for failure, _ in answers), "\n".join(failure for failure, _ in answers)
        return [result for _, result in answers]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(10)
            process.kill()
            process.join()


def _answer(pipe):
    assert pipe.poll(TIMEOUT_SECONDS), "a rank hangs"
    with suppress(EOFError):
        return pickle.loads(pipe.recv_bytes())
    return "", None


def _serve(pipe, rank, count, store, backend, has_gpu):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")

    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    if has_gpu:
        torch.cuda.set_device(0)
    timeout = timedelta(seconds=TIMEOUT_SECONDS if has_gpu else TIMEOUT_SECONDS / 4)
    dist.init_process_group(backend, init_method=store.as_uri(), rank=rank, world_size=count, timeout=timeout)
    with suppress(EOFError):
        while True:
            function, arguments, options = pickle.loads(pipe.recv_bytes())
            try:
                answer = pickle.dumps(("", function(*arguments, **options)))
            except BaseException:
                answer = pickle.dumps((f"On rank {rank}: {traceback.format_exc()}", None))
            pipe.send_bytes(answer)
    dist.destroy_process_group()
