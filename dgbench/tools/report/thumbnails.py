"""Small pictures of scored images, where the data is at hand."""

import base64
import io
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from PIL import Image

from dgbench.data.catalogue import open_dataset
from dgbench.data.files.images import Unreadable, decode, tolerating
from dgbench.data.index import DomainIndex, index_domain
from dgbench.errors import DgbenchError, UserError
from dgbench.plumbing import progress
from dgbench.plumbing.files import user_path
from dgbench.results.records import Evaluation
from dgbench.spec import DomainSpec, RunSpec
from dgbench.workspace import Workspace

_SIDE = 112


def data_address(image: Image.Image, format: str) -> str:
    content = io.BytesIO()
    image.save(content, format)
    return f"data:image/{format};base64,{base64.b64encode(content.getvalue()).decode()}"


class Thumbnails:
    """`dataset` is the report's argument, which says where the user's own data is now."""

    def __init__(self, dataset: str, workspace: Workspace) -> None:
        self._dataset, self._workspace = dataset, workspace
        self._domains: dict[Hashable, tuple[DomainIndex, dict[str, int]] | str] = {}

    def of(self, spec: RunSpec, evaluation: Evaluation, images: list[str]) -> dict[str, str]:
        """Each image's `data:` address, by its id. Raises UserError, with the reason, if the domain is not at hand."""
        domain = evaluation.domain
        if evaluation.foreign:  # the report's argument names the data, and a registered set's options are not for it
            own = spec.data_options if spec.dataset is None and evaluation.dataset_path else {}
            labels = replace(spec.labels, dataset_path=None)
            spec = replace(spec, dataset=None, data_options=own, data_defaults={}, data_version=None, labels=labels)
        key = domain, spec.labels.dataset_path, repr(spec.data_defaults | spec.data_options), spec.data_version
        if key not in self._domains:
            try:
                index = self._index(spec, domain)
                self._domains[key] = index, {image: row for row, image in enumerate(index.ids)}
            except (DgbenchError, OSError) as error:
                self._domains[key] = str(error)
        if isinstance(found := self._domains[key], str):
            raise UserError(found)
        (index, rows), addresses = found, {}
        for image in images:
            with tolerating(index.truncated_ok), suppress(KeyError, Unreadable):
                pixels = decode(index.images[rows[image]], (_SIDE, _SIDE), "pad", index.value_range)
                addresses[image] = data_address(Image.fromarray(pixels), "jpeg")
        return addresses

    def _index(self, spec: RunSpec, domain: DomainSpec) -> DomainIndex:
        if spec.dataset and all(plugin.name != spec.dataset for plugin in self._workspace.registry.all("datasets")):
            # The record says where the plugin was, but reading someone's results must not run what they name.
            raise UserError(f"the plugin of {spec.dataset} is not loaded. Pass it with --plugin.")
        own = self._dataset if user_path(self._dataset).exists() else spec.labels.dataset_path
        with progress.quiet():
            dataset = open_dataset(
                spec.dataset or own or self._dataset, self._workspace, spec.data_options, spec.data_defaults
            )
        present = any(known.name == domain.name for known in dataset.domains)
        index = index_domain(dataset, domain.name, self._workspace.cache) if present else None
        if (
            index is None
            or index.fingerprint != domain.fingerprint
            or spec.data_version not in (None, dataset.plugin_version)
        ):
            raise UserError(f"the images of {domain.name} are no longer those that were scored.")
        return index
