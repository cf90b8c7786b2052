"""Wild animals photographed by camera traps at four locations.

The counts are the papers', 24,788 in all. Another edition has 24,330 images, and its tables get a note.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from dgbench import Domain, register
from dgbench.data.download import FolderDataset, ImageFolder, Supply, Unusable, url

HOST = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"
ANNOTATIONS = [f"{name}_annotations.json" for name in ("train", "cis_val", "cis_test", "trans_val", "trans_test")]


class Location(ImageFolder):
    """Upstream has one flat folder and annotations, where DomainBed's script has already filed the images."""

    def select(self, supply: Supply) -> Mapping[str, Path]:
        found = {name: supply.find(name) for name in ANNOTATIONS}
        if not any(found.values()):
            return super().select(supply)
        if absent := [name for name in found if not found[name]]:
            raise Unusable(f"there is no {', '.join(absent)}")
        annotated = supply.once("annotations", lambda: _annotated([paths[0] for paths in found.values()]))
        files = supply.once("files by name", lambda: {file.name: file for file in supply.files})
        # As in DomainBed, an image with two kinds of animal is filed under both.
        filed = {
            f"{label}/{name}": files[name]
            for label, name in annotated[self.domain.name]
            if label in (self.classes or ()) and name in files
        }
        if not filed:
            raise Unusable("there are annotations, but not the images of eccv_18_all_images_sm.tar.gz")
        return filed


def _annotated(paths: list[Path]) -> dict[str, list[tuple[str, str]]]:
    """Each domain's pairs of a class and a file name."""
    pairs = defaultdict(list)
    try:
        tables = [json.loads(path.read_bytes()) for path in paths]
        classes = {category["id"]: category["name"] for table in tables for category in table["categories"]}
        images = {image["id"]: image for table in tables for image in table["images"]}
        for annotation in (annotation for table in tables for annotation in table["annotations"]):
            if image := images.get(annotation["image_id"]):
                pairs[f"L{image['location']}"].append((classes[annotation["category_id"]], image["file_name"]))
    except (ValueError, KeyError, TypeError) as error:
        raise Unusable(f"the annotations are damaged or of another format ({type(error).__name__}: {error})") from None
    return pairs


@register("terra-incognita", version=1, title="Terra Incognita")
class TerraIncognita(FolderDataset):
    domains = (
        Domain("L100", images=4879),
        Domain("L38", images=9767),
        Domain("L43", images=4020),
        Domain("L46", images=6122),
    )
    classes = ("bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel")
    folder_names = tuple((domain.name, f"location_{domain.name[1:]}") for domain in domains)
    sources = ((url(f"{HOST}/eccv_18_annotations.tar.gz"), url(f"{HOST}/eccv_18_all_images_sm.tar.gz")),)
    other_totals = (24_330,)
    part_type = Location
    truncated_ok = True
    protocol = "domainbed"
    licence = "CDLA-Permissive"
    citation = "Beery et al., Recognition in Terra Incognita, ECCV 2018"
    tested_on = "miniature"
