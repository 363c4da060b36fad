"""Time whole commands on a loopback S3 server whose every answer is late, beside s5cmd copying the same data.

`minio` and `s5cmd` must be on the PATH. Both are in conda-forge, as minio-server and s5cmd.
"""

import argparse
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.common import MIB, publish, read_sample

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key", "dummy-secret"
BUCKET = "s3://bench"
SMALL_NBYTES = 16_000
LARGE_FILES = 4
REQUEST_LINE = re.compile(rb"[A-Z]+ /\S* HTTP/1\.1\r\n")
GO_ON = b"HTTP/1.1 100 "

Command = Sequence[object]


class SlowProxy:
    """Holds back what a client sends after each answer, as a round trip would. It does not limit bandwidth.

    A request counts as in flight until its answer begins.
    """

    def __init__(self, server_port: int, seconds: float) -> None:
        self._server_port, self._seconds = server_port, seconds
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self._lock, self._in_flight = threading.Lock(), set[socket.socket]()
        self.requests = self.most_in_flight = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.create_connection((HOST, self._server_port)) as server:
            was_answered = threading.Event()
            was_answered.set()
            answers = threading.Thread(target=self._pass_answers, args=(server, client, was_answered), daemon=True)
            answers.start()
            with suppress(OSError):
                for data in _relayed(client, server):
                    if was_answered.is_set():
                        was_answered.clear()
                        if REQUEST_LINE.match(data):  # or else it is a body that has waited for "100 Continue"
                            self._count(client)
                        time.sleep(self._seconds)
            answers.join()
            self._in_flight.discard(client)

    def _pass_answers(self, server: socket.socket, client: socket.socket, was_answered: threading.Event) -> None:
        with suppress(OSError):
            for data in _relayed(server, client):
                was_answered.set()
                if data[: len(GO_ON)] != GO_ON:
                    self._in_flight.discard(client)

    def _count(self, client: socket.socket) -> None:
        with self._lock:
            self._in_flight.add(client)
            self.requests += 1
            self.most_in_flight = max(self.most_in_flight, len(self._in_flight))


def _relayed(source: socket.socket, target: socket.socket) -> Iterator[memoryview]:
    """Yield each piece that arrives, and then send it on."""
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    buffer = memoryview(bytearray(MIB // 4))
    try:
        while nbytes := source.recv_into(buffer):
            yield buffer[:nbytes]
            target.sendall(buffer[:nbytes])
    finally:
        target.shutdown(socket.SHUT_RDWR)


def environment(port: int) -> dict[str, str]:
    """Dummy keys and a loopback endpoint, and none of the user's own settings for S3."""
    kept = {name: value for name, value in os.environ.items() if not re.match("AWS_|S3_|MINIO_|FSSPEC_", name)}
    return kept | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "S3_ENDPOINT_URL": f"http://{HOST}:{port}",
        "no_proxy": HOST,
    }


def call(command: Command, port: int) -> None:
    subprocess.run(list(map(str, command)), env=environment(port), check=True, stdout=subprocess.DEVNULL)


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    """Run a server with an empty bucket, and give its port."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command = ["minio", "server", "--quiet", f"--address={HOST}:{port}", f"--certs-dir={folder}/certs", f"{folder}/s3"]
    with subprocess.Popen(command, env=environment(port) | settings, stdout=subprocess.DEVNULL) as server:
        try:
            call(["s5cmd", "mb", BUCKET], port)  # it tries again until the server is up
            yield port
        finally:
            server.kill()


def write_files(sample: bytes, folder: Path, count: int, nbytes: int) -> None:
    folder.mkdir()
    repeated = sample * (nbytes // len(sample) + 2)
    for number in range(count):
        start = number * nbytes % len(sample)
        (folder / f"{number}.bin").write_bytes(repeated[start : start + nbytes])


def jobs(folder: Path, small: str, large: str) -> Iterator[tuple[str, Command, Command]]:
    """Yield each job with our command and the peer's. Both write to `out`, in the folder or in the bucket."""
    out, dataset = folder / "out", f"{BUCKET}/large.sp"
    for name, files in [("small", small), ("large", large)]:
        fetch = ["cp", f"{BUCKET}/{name}/*", f"{out}/"]
        yield f"compress {files} from S3", ["compress", f"{BUCKET}/{name}", "-o", out], fetch
    for name, files in [("small", small), ("large", large)]:
        send = ["cp", f"{folder / name}/", f"{BUCKET}/out/"]
        yield f"compress {files} to S3", ["compress", folder / name, "-o", f"{BUCKET}/out"], send
    yield f"decompress {large} from S3", ["decompress", dataset, "-o", out], fetch
    yield f"verify {large} on S3", ["verify", dataset], fetch


def cpu_seconds() -> float:
    """Of the commands that have ended, and so not of the server or the proxy."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: Command, folder: Path, port: int, options: argparse.Namespace) -> dict[str, Any]:
    """Return the figures of the fastest run."""
    runs = []
    for _ in range(options.repeats):
        proxy, start, cpu_start = SlowProxy(port, options.latency_ms / 1000), time.perf_counter(), cpu_seconds()
        call(command, proxy.port)
        seconds = (round(time.perf_counter() - start, 2), round(cpu_seconds() - cpu_start, 2))
        runs.append((*seconds, proxy.requests, proxy.most_in_flight))
        if (folder / "out").exists():
            shutil.rmtree(folder / "out")
        elif command[-1] != f"{BUCKET}/large.sp":
            call(["s5cmd", "rm", f"{BUCKET}/out/*"], port)
    return dict(zip(("seconds", "cpu_seconds", "requests", "most_in_flight"), min(runs), strict=True))


def run(folder: Path, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    sample, shardpress = read_sample(options.sample, 1 << 28), [sys.executable, "-m", "shardpress"]
    write_files(sample, folder / "small", options.files, SMALL_NBYTES)
    write_files(sample, folder / "large", LARGE_FILES, options.large_mib * MIB)
    small, large = f"{options.files:,} files of 16 KB", f"{LARGE_FILES} files of {options.large_mib} MiB"
    with minio(folder) as port:
        for name in ("small", "large"):
            call(["s5cmd", "cp", f"{folder / name}/", f"{BUCKET}/{name}/"], port)
        call([*shardpress, "compress", folder / "large", "-o", f"{BUCKET}/large.sp"], port)
        for job, ours, peers in jobs(folder, small, large):
            for tool, command in [("shardpress", [*shardpress, *ours]), ("s5cmd", ["s5cmd", *peers])]:
                yield {"job": job, "tool": tool, **measure(command, folder, port, options)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a file of your data, which is repeated; .xz is unpacked first")
    parser.add_argument("--dir", default="/dev/shm", help="where the files and the server's objects lie")
    parser.add_argument("--files", type=int, default=3000, help="how many small files")
    parser.add_argument("--large-mib", type=int, default=128, help="the size of each large file")
    parser.add_argument("--latency-ms", type=float, default=30)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if missing := [name for name in ("minio", "s5cmd") if not shutil.which(name)]:
        parser.error(f"not on the PATH: {', '.join(missing)}")
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        rows = list(run(Path(folder), options))
    peer = subprocess.run(["s5cmd", "version"], capture_output=True, text=True, check=True).stdout.strip()
    publish("Whole commands on S3", rows, options.json, latency_ms=options.latency_ms, s5cmd=peer)


if __name__ == "__main__":
    main()
