"""An FTP and an SFTP server on loopback, each in a thread. Both serve one folder, and can misbehave."""

import asyncio
import errno
import logging
import os
import threading

import pytest

USER, PASSWORD = "user", "hidden-password"


class Server:
    """`sessions` has one item for each login, and `forbidden` the names of folders that cannot be listed.

    `chmod` says what becomes of a request to change a mode: it is "done", "refused" or "ignored".
    """

    def __init__(self):
        self.sessions, self.forbidden, self.chmod = [], set(), "done"

    def allows_chmod(self):
        if self.chmod == "refused":
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return self.chmod == "done"

    def check_allowed(self, folder):
        if os.path.basename(os.fsdecode(folder)) in self.forbidden:
            raise PermissionError(errno.EACCES, "Permission denied")


class FtpServer(Server):
    def __init__(self, folder, unknown_commands=()):
        super().__init__()
        pytest.importorskip("pyftpdlib")
        from pyftpdlib import authorizers, filesystems, handlers, ioloop, servers

        server, self.before_download = self, lambda: None

        class Files(filesystems.AbstractedFS):
            def chdir(self, path):
                """pyftpdlib's own would change the folder of the whole process."""
                os.listdir(path)
                self.cwd = self.fs2ftp(path)

            def listdir(self, path):
                server.check_allowed(path)
                return super().listdir(path)

            def chmod(self, path, mode):
                if server.allows_chmod():
                    super().chmod(path, mode)

        class Handler(handlers.FTPHandler):
            authorizer, abstracted_fs, auth_failed_timeout = authorizers.DummyAuthorizer(), Files, 0.001

            def on_login(self, user):
                self.is_expired = False
                server.sessions.append(self)

            def ftp_LIST(self, path):
                """As vsftpd does, it answers for a forbidden folder with no rows and the code for success."""
                self.is_forbidden = os.path.basename(path) in server.forbidden
                return self.push_dtp_data(b"\r\n", cmd="LIST") if self.is_forbidden else super().ftp_LIST(path)

            def ftp_RETR(self, path):
                server.before_download()
                return super().ftp_RETR(path)

            def respond(self, answer, **options):
                if answer.startswith("226") and vars(self).pop("is_forbidden", False):
                    answer = "226 Transfer done (but failed to open directory)."
                super().respond(answer, **options)

            def pre_process_command(self, line, command, argument):
                if getattr(self, "is_expired", False):
                    self.respond("421 Timeout.")
                    self.close_when_done()
                elif command in unknown_commands:
                    self.respond("500 Unknown command.")
                else:
                    super().pre_process_command(line, command, argument)

        logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
        Handler.authorizer.add_user(USER, PASSWORD, str(folder), perm="elradfmwM")
        self._server = servers.FTPServer(("127.0.0.1", 0), Handler, ioloop.IOLoop())
        self.url, self.options = f"ftp://{USER}:{PASSWORD}@127.0.0.1:{self._server.address[1]}", {}
        self._stopped, self._thread = threading.Event(), threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        while not self._stopped.is_set():
            self._server.ioloop.loop(0.01, blocking=False)
        self._server.close_all()

    def hang_up(self):
        for session in self.sessions:
            session.is_expired = True

    def open_sessions(self):
        return sum(session.connected for session in self.sessions)

    def stop(self):
        self._stopped.set()
        self._thread.join()


class SftpServer(Server):
    def __init__(self, folder):
        super().__init__()
        pytest.importorskip("paramiko")
        asyncssh, server = pytest.importorskip("asyncssh"), self
        self.creates_with_mode = True

        class Login(asyncssh.SSHServer):
            def connection_made(self, connection):
                server.sessions.append(connection)

            def password_auth_supported(self):
                return True

            def validate_password(self, user, password):
                return password == PASSWORD

        class Files(asyncssh.SFTPServer):
            def __init__(self, channel):
                super().__init__(channel, chroot=os.fsencode(folder))

            def scandir(self, path):
                server.check_allowed(path)
                return super().scandir(path)

            def open(self, path, flags, attributes):
                return super().open(path, flags, attributes if server.creates_with_mode else asyncssh.SFTPAttrs())

            def setstat(self, path, attributes):
                if server.allows_chmod():
                    super().setstat(path, attributes)

        async def listen():
            keys = [asyncssh.generate_private_key("ssh-ed25519")]
            return await asyncssh.listen(
                "127.0.0.1", 0, server_factory=Login, server_host_keys=keys, sftp_factory=Files, config=None
            )

        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._listener = self._run(listen())
        self.url = f"sftp://{USER}:{PASSWORD}@127.0.0.1:{self._listener.get_port()}"
        self.options = {"look_for_keys": False, "allow_agent": False}

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def hang_up(self):
        async def close_all():
            for session in self.sessions:
                session.abort()
                await session.wait_closed()

        self._run(close_all())

    def open_sessions(self):
        return sum(not session.is_closed() for session in self.sessions)

    def stop(self):
        self.hang_up()
        self._loop.call_soon_threadsafe(self._listener.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
