from tests.remote.conftest import s3_server, usual_umask  # noqa: F401
