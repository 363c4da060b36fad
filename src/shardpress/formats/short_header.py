"""Version 2 of a blob's header, for the codec `grid`. A small field may take fewer bytes than version 1 does."""

from typing import Any

from shardpress.codecs.grid import Grid
from shardpress.engine.method import takes_tiles
from shardpress.engine.recipe import Recipe
from shardpress.formats.index import INDEX_VERSION
from shardpress.sizes import MIB
from shardpress.untrusted import field, require

SHORT_VERSION, KEY = 2, "grid"
ITEM_NAMES = {"<f4": "float32", "<f8": "float64", ">f4": ">float32", ">f8": ">float64"}
USUAL = {"order": "C", "chunk_size": MIB, "fill_value": None, "codec_version": 1}
"""What it leaves out."""


def shortened(recipe: Recipe, subject: dict[str, Any]) -> dict[str, Any] | None:
    """Return the short header for an array of this description, if there is one."""
    if not (takes_tiles(recipe) and isinstance(codec := recipe.codec, Grid)):
        return None
    others = subject | {"chunk_size": recipe.chunk_size, "fill_value": codec.fill_value}
    others |= {"codec_version": codec.format_version}
    facts = [others.pop("dtype"), others.pop("shape"), codec.error_bound]
    others = {key: value for key, value in others.items() if key not in USUAL or value != USUAL[key]}
    return {"version": SHORT_VERSION, KEY: facts + [others] * bool(others)}


def expanded(header: dict[str, Any]) -> dict[str, Any]:
    """Return the header of version 1 that a short one stands for. Any other comes back as it is."""
    if header.get("version") != SHORT_VERSION or KEY not in header:
        return header
    facts = field(header, KEY, list)
    require(len(facts) in (3, 4), f"{KEY!r} is of the wrong length")
    (dtype, shape, error_bound), others = facts[:3], facts[3] if facts[3:] else {}
    require(type(dtype) is str and dtype in ITEM_NAMES and type(others) is dict, f"{KEY!r} is not valid")
    subject = USUAL | others | {"dtype": dtype, "shape": shape}
    options = {"dtype": ITEM_NAMES[dtype], "error_bound": error_bound, "fill_value": subject.pop("fill_value")}
    codec = {"name": KEY, "version": subject.pop("codec_version"), "options": options}
    recipe = {"filters": [], "codec": codec, "container": "numeric-chunks", "chunk_size": subject.pop("chunk_size")}
    implied = {"requires": [], "subject": subject, "recipe": recipe, "head": "", "tail": ""}
    return implied | header | {"version": INDEX_VERSION}
