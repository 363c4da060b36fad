from importlib.util import find_spec

import pytest

from tests.torch_checkpoint.ranks import Ranks

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]

pytest.register_assert_rewrite("tests.torch_checkpoint.states", "tests.torch_checkpoint.on_ranks")


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings("ignore:torch.distributed is"))


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "run.sp"


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    with Ranks(2, tmp_path_factory.mktemp("two")) as ranks:
        yield ranks


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    with Ranks(4, tmp_path_factory.mktemp("four")) as ranks:
        yield ranks
