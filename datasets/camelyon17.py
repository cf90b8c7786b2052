"""Patches of lymph node sections from five hospitals, with or without a tumour, as WILDS publishes them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dgbench import Domain, register
from dgbench.data.download import FolderDataset, ListedImages, Supply, url

CLASSES = ("normal", "tumour")
COLUMNS = ("patient", "node", "x_coord", "y_coord", "tumor", "center", "split")
BUNDLE = "https://worksheets.codalab.org/rest/bundles/0xe45e15f39fb54e9d9e919556af67aabe/contents/blob/"


class Hospital(ListedImages):
    def listed(self, supply: Supply) -> Mapping[Path, str]:
        sheet, rows = supply.sheet("metadata.csv", COLUMNS)
        places = {}
        for patient, node, x, y, tumour, hospital, split in rows:
            slide = f"patient_{int(patient):03}_node_{node}"
            name = f"patch_{slide}_x_{x}_y_{y}.png"
            place = f"hospital_{hospital}/{('train', 'val')[int(split)]}/{CLASSES[int(tumour)]}/{name}"
            places[sheet.parent / "patches" / slide / name] = place
        return places


@register("camelyon17", version=1, aliases=["wildscamelyon", "wilds-camelyon"], title="Camelyon17")
class Camelyon17(FolderDataset):
    """Tumours in tissue from five hospitals, each held out in turn as in DomainBed."""

    domains = tuple(
        Domain(f"hospital_{number}", str(number), images, title=f"Hospital {number}")
        for number, images in enumerate((59_436, 34_904, 85_054, 129_838, 146_722))
    )
    classes = CLASSES
    shared_folder = "camelyon17"
    sources = ((url(BUNDLE, name="camelyon17_v1.0.tar.gz"),),)
    part_type = Hospital
    keep_splits = True
    protocol = "domainbed"
    licence = "CC0"
    citation = "Bandi et al., IEEE Transactions on Medical Imaging 2018; Koh et al., WILDS, ICML 2021"
    tested_on = "miniature"


@register("camelyon17-official", version=1, title="Camelyon17-WILDS")
class OfficialCamelyon17(Camelyon17):
    """Tumours in tissue as in WILDS: three hospitals train, one validates and one is the target."""

    domains = tuple(
        replace(domain, role="validation" if number == 1 else "target" if number == 2 else "source")
        for number, domain in enumerate(Camelyon17.domains)
    )
    protocol = "wilds"
