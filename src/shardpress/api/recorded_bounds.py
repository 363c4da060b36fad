"""How far each array of a dataset may be from its original."""

from shardpress.formats.dataset.entries import stated_bound, tree_among
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.xarray.description import Description
from shardpress.sources.xarray.losses import Loss


def recorded_bounds(reader: DatasetReader) -> dict[str, dict[str, float | None]]:
    """Return the bound of each lossy array. That of an xarray variable includes what it had lost before."""
    description = Description.in_tree(tree_among(reader.find))
    groups = description.groups.values() if description else ()
    earlier = {own.entry: Loss.recorded_in(own.attrs) for group in groups for own in group.variables.values()}
    bounds = {}
    for entry in reader.entries():
        stated = stated_bound(entry)
        own = Loss(stated.error_bound or 0.0, stated.relative_error or 0.0) if stated else Loss()
        if total := earlier.get(entry.name, Loss()).then(own):
            bounds[entry.name] = {name: value or None for name, value in total._asdict().items()}
    return bounds
