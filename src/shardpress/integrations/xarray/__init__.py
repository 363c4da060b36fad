"""xarray's engine "shardpress". xarray imports this whenever it lists its engines, so the rest is imported later."""

from typing import Any, ClassVar

from xarray import DataTree
from xarray.backends import BackendEntrypoint

DECODING = (
    "mask_and_scale",
    "decode_times",
    "decode_timedelta",
    "use_cftime",
    "concat_characters",
    "decode_coords",
    "drop_variables",
)


class Engine(BackendEntrypoint):  # type: ignore[misc]
    """Opens netCDF-4 files, Zarr stores and our datasets, but only when it is named: it guesses at no file.

    Beside xarray's keywords for decoding, it takes the fields of `groups.Options`.
    """

    description = "Open netCDF-4, Zarr and shardpress datasets, and decode them on a GPU or on all CPU cores"
    open_dataset_parameters: ClassVar[tuple[str, ...]] = ("filename_or_obj", *DECODING)
    supports_groups = True

    def open_dataset(self, filename_or_obj: Any, **keywords: Any) -> Any:
        [dataset] = _datasets(filename_or_obj, keywords, with_inner=False).values()
        return dataset

    def open_groups_as_dict(self, filename_or_obj: Any, **keywords: Any) -> dict[str, Any]:
        return _datasets(filename_or_obj, keywords, with_inner=True)

    def open_datatree(self, filename_or_obj: Any, **keywords: Any) -> Any:
        datasets = self.open_groups_as_dict(filename_or_obj, **keywords)
        tree = DataTree.from_dict(datasets)
        tree.set_close(datasets[next(iter(datasets))].close)  # only a file without groups is ever held open
        return tree


def _datasets(source: Any, keywords: dict[str, Any], *, with_inner: bool) -> dict[str, Any]:
    from shardpress.integrations.xarray.opening import datasets_in

    decoding = {key: keywords.pop(key) for key in DECODING if key in keywords}
    return datasets_in(source, decoding, keywords, with_inner=with_inner)
