"""Rendered rear seats of ten cars, with seven kinds of occupant: DomainBed's greyscale subset of SVIRO."""

import re
from collections.abc import Iterator
from dataclasses import replace

from dgbench import Domain, ImageFile, register
from dgbench.data.download import FolderDataset, url

CARS = ("A-Class", "Escape", "Hilux", "i3", "Lexus", "Tesla", "Tiguan", "Tucson", "X5", "Zoe")
SCENE = re.compile(r".*imageID_\d+")


@register("sviro", version=1, title="SVIRO")
class SVIRO(FolderDataset):
    domains = tuple(Domain(car.lower().replace("-", ""), title=car) for car in CARS)
    sources = ((url("https://sviro.kl.dfki.de/?wpdmdl=1731", name="sviro_grayscale_rectangle_classification.zip"),),)
    protocol = "domainbed"
    citation = "Dias Da Cruz et al., SVIRO: Synthetic Vehicle Interior Rear Seat Occupancy Dataset, WACV 2020"
    tested_on = "miniature"

    def read(self, domain: str) -> Iterator[ImageFile]:
        """The seats of one scene are cut from one picture, so they stay in one split."""
        for file in super().read(domain):
            scene = SCENE.match(file.path.name)
            yield replace(file, group=scene[0] if scene else None)
