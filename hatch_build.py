"""Puts the plugin folders inside the package in a wheel: a top-level `datasets` would shadow Hugging Face's."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PluginFolders(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install reads them from the checkout, and a copy would hide the package itself.
        if version != "editable":
            folders = ("adaptations", "datasets", "methods")
            build_data["force_include"] |= {folder: f"dgbench/{folder}" for folder in folders}
