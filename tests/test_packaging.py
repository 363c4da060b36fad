"""The package as it is installed elsewhere."""

import inspect
import os
import pickle
import re
import tarfile
import zipfile

import pytest

import shardpress as sp
from shardpress.native.build import CODECS, STEPS
from tests.support.files import REPOSITORY, python

JOB = """import shardpress as sp
print(sp.__file__)
sp.compress(sp.__path__[0], "ds")
sp.get_codec("ans").encode_batch([bytes(1000)]).check()
print(sp.verify("ds", against=sp.__path__[0]).devices)"""
SOURCES = {
    str(path.relative_to(REPOSITORY / "src")) for end in ("cu*", "[ch]") for path in REPOSITORY.glob(f"src/**/*.{end}")
}


def test_the_sdist_holds_all_that_a_build_needs_and_no_library(tmp_path):
    pytest.importorskip("hatchling")
    python("-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2].removeprefix("src/") for name in sdist.getnames()}
    assert SOURCES | {"hatch_build.py"} < names and not any(name.endswith(".so") for name in names)


@pytest.mark.long
def test_the_wheel_holds_every_kernel_and_library_and_runs_the_main_job(tmp_path):
    pytest.importorskip("hatchling")
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert SOURCES and set(wheel.namelist()) > SOURCES
        [points] = (wheel.read(name).decode() for name in wheel.namelist() if name.endswith("entry_points.txt"))
        assert "[zarr.codecs]" in points and "shardpress.grid = " in points
        [metadata] = (wheel.read(name).decode() for name in wheel.namelist() if name.endswith("METADATA"))
        # An extra that names another is spelt out, or else pip would ask an index for a stranger's shardpress.
        assert "Requires-Dist: shardpress" not in metadata
        assert re.search(r"Requires-Dist: cupy-cuda13x.*extra == 'cusparselt-cu13'", metadata)
        assert set(re.findall(r"Requires-Dist: xarray.*extra == '(\w+)'", metadata)) >= {"hdf5", "zarr"}
        libraries = {name.rpartition("/")[2] for name in wheel.namelist() if name.endswith(".so")}
    assert libraries == {library.path().name for library in (STEPS, *CODECS)}
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }  # it is the source
    run = python("-c", JOB, cwd=tmp_path, env=environment, check=True)
    assert run.stdout.startswith(str(tmp_path / "site")) and not run.stderr
    assert {path.name for path in tmp_path.glob("site/**/*.so")} == libraries  # none had to be compiled


def test_every_public_error_has_one_root_and_survives_a_trip_between_processes():
    errors = [value for name in sp.__all__ if inspect.isclass(value := getattr(sp, name)) and name.endswith("Error")]
    assert sp.DamageError in errors
    for error in errors:
        assert issubclass(error, sp.ShardpressError)
        assert str(pickle.loads(pickle.dumps(error("cause")))) == "cause"


@pytest.mark.parametrize("call", [sp.submit, sp.compress])
def test_the_calls_that_share_their_options_look_like_plain_functions(call):
    assert pickle.loads(pickle.dumps(call)) is call
    assert [*call.__annotations__] == [*inspect.signature(call).parameters, "return"]
    assert "overwrite" in call.__annotations__
    with pytest.raises(TypeError, match=r"^submit\(\) .* 'levle'"):
        call("data", "ds", levle=3)
