"""Puts the proxy's binary into the wheel when `.ci/release` asks. Otherwise the wheel is pure."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        tree = os.environ.get("AWNING_WHEEL_TREE")
        if tree is None:
            return
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{os.environ['AWNING_WHEEL_PLATFORM']}"
        build_data["shared_scripts"] = {f"{tree}/bin/awning": "awning"}
        build_data["extra_metadata"] = {
            f"{tree}/share/doc/awning/{name}": name for name in ("LICENSE", "THIRD-PARTY-LICENSES")
        }
