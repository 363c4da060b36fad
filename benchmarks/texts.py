"""Made-up sequencer reads and web logs, of any size. They compress about as real ones do."""

import numpy as np

DISTINCT_NBYTES = 64 << 20  # they repeat after that, which is beyond the default windows of gzip, zstd and lz4
READ_LENGTH = 150


def fastq(nbytes: int) -> bytes:
    """Reads from a random genome, whose qualities drift along each read."""
    rng, count = np.random.default_rng(0), min(nbytes, DISTINCT_NBYTES) // (2 * READ_LENGTH + 50) + 1
    genome = rng.choice(np.frombuffer(b"ACGT", np.uint8), 5_000_000)
    bases = genome[rng.integers(genome.size - READ_LENGTH, size=(count, 1)) + np.arange(READ_LENGTH)]
    drift = rng.choice(np.array([-2, -1, 0, 1], np.int8), bases.shape, p=[0.03, 0.08, 0.76, 0.13]).cumsum(1)
    qualities = (ord("I") - np.minimum(np.maximum.accumulate(drift, 1) - drift, 30)).astype(np.uint8)
    places = zip(rng.integers(1000, 32000, count).tolist(), range(count), bases, qualities, strict=True)
    record = b"@A00123:45:HF3WGBCXX:1:1101:%d:%d 1:N:0:CTGTAG\n%b\n+\n%b\n"
    return _repeated([record % (x, 1000 + y // 9, read.data, quality.data) for x, y, read, quality in places], nbytes)


def logs(nbytes: int) -> bytes:
    """Requests from clients, and for paths, of which a few are common."""
    rng, count = np.random.default_rng(0), min(nbytes, DISTINCT_NBYTES) // 150 + 1
    words = [rng.integers(ord("a"), ord("z"), size, np.uint8).tobytes() for size in rng.integers(3, 12, 2000)]
    clients = [b"%d.%d.%d.%d" % tuple(address) for address in rng.integers(256, size=(20_000, 4)).tolist()]
    paths = [b"/".join(words[pick] for pick in picks) for picks in (rng.zipf(1.2, (50_000, 3)) % len(words)).tolist()]
    line = (
        b'%b - - [01/Mar/2024:%02d:%02d:%02d +0000] "GET /%b HTTP/1.1" %d %d "-" "Mozilla/5.0 (X11; Linux) Gecko/%d"\n'
    )
    columns = (rng.zipf(1.2, count) % len(clients), rng.zipf(1.1, count) % len(paths), np.arange(count) // 40)
    lines = [
        line
        % (clients[who], at // 3600, at // 60 % 60, at % 60, paths[what], (200, 304)[what % 7 == 0], what * 37, who)
        for who, what, at in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return _repeated(lines, nbytes)


def _repeated(records: list[bytes], nbytes: int) -> bytes:
    text = b"".join(records)
    return (text * (nbytes // len(text) + 1))[:nbytes]
