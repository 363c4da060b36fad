"""Paths from URLs. A URL that names another dataset than the one that would be read is refused."""

import inspect
from typing import Any

from fsspec.core import get_fs_token_paths
from fsspec.utils import stringify_path

from shardpress.errors import UsageError
from shardpress.integrations.fsspec.pins import Pin

SCHEME = "shardpress://"


def path_in(pin: Pin | None, path: Any) -> Any:
    """Return a path as the dataset spells it. Dask passes whole URLs here, so the rest of a chain is cut off."""
    if isinstance(path, list):
        return [path_in(pin, own) for own in path]
    if not isinstance(path := stringify_path(path), str):
        raise UsageError(f"a path in a dataset is a string, not {type(path).__name__}")
    if path.startswith(SCHEME):
        path, _, chain = path.removeprefix(SCHEME).partition("::")
        if pin and chain and not pin.view.place.is_named_in(chain):
            raise UsageError(f"the URL of {path!r} names another dataset than this file system's, {pin.shown!r}")
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def check_one_dataset() -> None:
    """Refuse if the file system is being made for a list of URLs that name several datasets.

    fsspec makes it from the first URL, and reads the paths of all the others in it. It tells the file system nothing of
    their datasets, so the list can be found only among the arguments of that call.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not get_fs_token_paths.__code__:
        frame = frame.f_back
    if frame and isinstance(urls := frame.f_locals.get("urlpath"), list | tuple | set):
        chains = {str(stringify_path(url)).partition(SCHEME)[2].partition("::")[2] for url in urls}
        if len(chains - {""}) > 1:
            raise UsageError(
                "these URLs name several datasets, and fsspec would read them all from the first; "
                "read each dataset by itself, and join the results"
            )
