"""The step of a wheel's build that compiles the C library."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = runpy.run_path(str(Path(__file__).parent / "src/shardpress/native/build.py"))


class NativeHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if NATIVE["has_compiler"]() else ["ziglang>=0.14"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """The library is built beside its sources, where an editable install finds it too."""
        from packaging.tags import platform_tags

        library = NATIVE["build"](NATIVE["FOLDER"])
        build_data["artifacts"].append(f"/{library.relative_to(self.root)}")
        # It uses nothing of Python's, so one wheel serves every version.
        build_data |= {"pure_python": False, "tag": f"py3-none-{next(iter(platform_tags()))}"}
