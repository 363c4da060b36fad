"""The step of a wheel's build that compiles the C libraries."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = runpy.run_path(str(Path(__file__).parent / "src/shardpress/native/build.py"))


class NativeHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if NATIVE["has_compiler"]() else ["ziglang>=0.14"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """The libraries are built in the source tree, where an editable install finds them too."""
        from packaging.tags import platform_tags

        with ThreadPoolExecutor() as threads:
            built = threads.map(lambda library: library.build(library.path()), [NATIVE["STEPS"], *NATIVE["CODECS"]])
        build_data["artifacts"] += [f"/{path.relative_to(self.root)}" for path in built]
        # They use nothing of Python's, so one wheel serves every version.
        build_data |= {"pure_python": False, "tag": f"py3-none-{next(iter(platform_tags()))}"}
