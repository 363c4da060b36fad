from tests.cluster.conftest import client, folder, no_default_client_afterwards, service, shared_service  # noqa: F401
