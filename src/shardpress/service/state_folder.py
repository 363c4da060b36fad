"""A service's own folder: its TLS key, its token, its jobs, and the file that tells clients where it listens."""

import datetime
import fcntl
import ipaddress
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from distributed import Security

from shardpress.errors import ClusterError, storage_errors
from shardpress.storage.access import OWNER_ONLY
from shardpress.storage.local import LocalFileSystem

NAMESPACE = "shardpress"  # in Dask's configuration
KEY_FILE = "tls.pem"
SCHEDULER_FILE = "scheduler.json"
LOCK_FILE = "lock"
JOBS_FILE = "jobs.sqlite"
TOKEN_FILE = "token"
PORT_FILE = "dashboard-port"
LEAST_TOKEN_LENGTH = 16
LOCK_ATTEMPTS, LOCK_PAUSE_SECONDS = 10, 0.05
KEY_LIFETIME = datetime.timedelta(days=3650)
CLOCK_SKEW = datetime.timedelta(days=1)
OTHERS_ACCESS, OTHERS_WRITE = 0o077, 0o022


def default_state_directory() -> str:
    return expanded(os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "shardpress"))


def expanded(path: str) -> str:
    """Return the absolute path, with `~` and variables filled in."""
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class StateFolder:
    path: str

    @property
    def key_file(self) -> str:
        return os.path.join(self.path, KEY_FILE)

    @property
    def scheduler_file(self) -> str:
        return os.path.join(self.path, SCHEDULER_FILE)

    @property
    def jobs_file(self) -> str:
        return os.path.join(self.path, JOBS_FILE)

    def token(self) -> str:
        """Return the dashboard's token. It is made once, so that links and open pages outlast a restart."""
        if not os.path.exists(path := os.path.join(self.path, TOKEN_FILE)):
            self._write(path, secrets.token_hex(24).encode())
        _require_private(path, OTHERS_ACCESS, "chmod 600", "read the dashboard")
        with storage_errors("read", path), open(path, encoding="utf-8-sig", errors="replace") as file:
            token = file.read().strip()
        if not re.fullmatch(f"[A-Za-z0-9_-]{{{LEAST_TOKEN_LENGTH},}}", token):
            raise ClusterError(
                f"{path!r} must hold {LEAST_TOKEN_LENGTH} or more letters and digits; delete it for a new one"
            )
        return token

    def last_dashboard_port(self) -> int:
        """Return the port on which the dashboard last listened, or 0 if that is not known."""
        with suppress(OSError, ValueError), open(os.path.join(self.path, PORT_FILE), "rb") as file:
            return int(file.read(5))
        return 0

    def note_dashboard_port(self, port: int) -> None:
        self._write(os.path.join(self.path, PORT_FILE), b"%d" % port)

    def security(self) -> Security | None:
        """Return the TLS settings, if there is a key. It serves every role, so only whoever has the file is trusted."""
        if not os.path.exists(self.key_file):
            return None
        _require_private(self.key_file, OTHERS_ACCESS, "chmod 600")
        roles = {f"tls_{role}_{part}" for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
        return Security(require_encryption=True, tls_ca_file=self.key_file, **dict.fromkeys(roles, self.key_file))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with ExitStack() as held:
            with storage_errors("write in", self.path):
                os.makedirs(self.path, 0o700, exist_ok=True)
                _require_private(self.path, OTHERS_WRITE, "chmod 700")
                lock = os.open(os.path.join(self.path, LOCK_FILE), os.O_RDWR | os.O_CREAT, 0o600)
            held.callback(os.close, lock)
            self._take(lock)
            self._files.delete(self.scheduler_file)  # after a crash
            held.callback(self._files.delete, self.scheduler_file)
            yield

    def is_claimed(self) -> bool:
        """Whether a service holds the folder's lock. It is taken to, if that cannot be told."""
        with suppress(OSError), open(os.path.join(self.path, LOCK_FILE), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False
        return True

    def make_key(self) -> None:
        if not os.path.exists(self.key_file):
            self._write(self.key_file, _new_key_and_certificate())

    def announce(self, address: str) -> None:
        self._write(self.scheduler_file, json.dumps({"type": "Scheduler", "address": address}).encode())

    def _take(self, lock: int) -> None:
        """Take the lock, in several attempts, since a client holds it for a moment to see whether a service does."""
        for _ in range(LOCK_ATTEMPTS):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(LOCK_PAUSE_SECONDS)
                continue
            except OSError:  # the file system has no locks
                pass
            return
        hint = "stop it, or give this one another shardpress.state-directory"
        raise ClusterError(f"a service is already running from {self.path!r}; {hint}")

    @property
    def _files(self) -> LocalFileSystem:
        return LocalFileSystem(self.path).restricted(OWNER_ONLY)

    def _write(self, path: str, data: bytes) -> None:
        self._files.write(path, data, draft=f"{path}.{secrets.token_hex(8)}")


def _require_private(path: str, forbidden_bits: int, cure: str, risk: str = "run code as the service") -> None:
    with storage_errors("read", path):
        status = os.stat(path)
    if status.st_uid != os.geteuid():
        raise ClusterError(f"{path!r} belongs to another account; clients need a copy of their own")
    if status.st_mode & forbidden_bits:
        raise ClusterError(f"{path!r} is open to other accounts, who could {risk}; run {cure} on it")


def _new_key_and_certificate() -> bytes:
    """Make a key that lasts, since Dask's temporary ones would expire under a service that runs for a year."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "shardpress")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - CLOCK_SKEW, now + KEY_LIFETIME
    )
    certificate = builder.sign(key, hashes.SHA256())
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate.public_bytes(Encoding.PEM)
