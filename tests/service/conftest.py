from tests.cluster.conftest import client, folder, service, shared_service  # noqa: F401
