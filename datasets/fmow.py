"""Satellite images of 62 kinds of building and land use, as WILDS publishes them.

They are kept as `images/<region>/<year>/<split>/<class>/`, from which both forms read.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from dgbench import Domain, ImageFile, Split, register
from dgbench.data.download import FolderDataset, ListedImages, Part, Supply, images_in, url

CLASSES = """
airport airport_hangar airport_terminal amusement_park aquaculture archaeological_site barn border_checkpoint
burial_site car_dealership construction_site crop_field dam debris_or_rubble educational_institution electric_substation
factory_or_powerplant fire_station flooded_road fountain gas_station golf_course ground_transportation_station helipad
hospital impoverished_settlement interchange lake_or_pond lighthouse military_facility multi-unit_residential
nuclear_powerplant office_building oil_or_gas_facility park parking_lot_or_garage place_of_worship police_station port
prison race_track railway_bridge recreational_facility road_bridge runway shipyard shopping_mall single-unit_residential
smokestack solar_farm space_facility stadium storage_tank surface_mine swimming_pool toll_booth tower tunnel_opening
waste_disposal water_treatment_facility wind_farm zoo
"""
# In DomainBed these are region_0 to region_5.
REGIONS = ("asia", "europe", "africa", "americas", "oceania", "other")
BUNDLE = "https://worksheets.codalab.org/rest/bundles/0xaec91eb7c9d548ebb15e1b5e60f966ab/contents/blob/"
SPLITS: tuple[Split, ...] = ("train", "val", "test")
LATER: dict[str, tuple[range, Sequence[Split]]] = {
    "2013-2015": (range(2013, 2016), ["val"]),
    "2016-2017": (range(2016, 2018), ["test"]),
}
"""The official form's unseen domains: their years, and the one split that each takes of them."""


class Region(ListedImages):
    def listed(self, supply: Supply) -> Mapping[Path, str]:
        regions = dict(supply.sheet("country_code_mapping.csv", ("alpha-3", "region"))[1])
        sheet, rows = supply.sheet("rgb_metadata.csv", ("split", "category", "timestamp", "country_code"))
        places = {}
        # The sequestered rows are left out, but count in the files' numbers.
        for number, (split, label, time, country) in enumerate(rows):
            if split != "seq":
                region, year = (regions.get(country) or "other").lower(), datetime.fromisoformat(time).year
                name = f"rgb_img_{number}.png"
                places[sheet.parent / "images" / name] = f"{region}/{year}/{split}/{label}/{name}"
        return places


@register("fmow", version=1, aliases=["wildsfmow", "wilds-fmow"], title="FMoW")
class FMoW(FolderDataset):
    """Land use in satellite images of six regions, each held out in turn as in DomainBed."""

    domains = tuple(Domain(name, str(number), title=name.capitalize()) for number, name in enumerate(REGIONS))
    classes = tuple(CLASSES.split())
    shared_folder = "fmow"
    sources = ((url(BUNDLE, name="fmow_v1.1.tar.gz"),),)
    uneven_classes = True
    protocol = "domainbed"
    licence = "FMoW Challenge Public License"
    citation = "Christie et al., Functional Map of the World, CVPR 2018; Koh et al., WILDS, ICML 2021"
    tested_on = "miniature"

    def parts(self) -> Sequence[Part]:
        return [Region(f"images/{name}", self.sources, Domain(name), self.classes) for name in REGIONS]


@register("fmow-official", version=1, title="FMoW-WILDS")
class OfficialFMoW(FMoW):
    """Land use in satellite images as in WILDS: the years to 2012 train, three more validate, and two are scored."""

    domains = (
        *(Domain(str(year), role="source") for year in range(2002, 2013)),
        Domain("2013-2015", images=19_915, role="validation"),
        Domain("2016-2017", images=22_108, role="target"),
    )
    official_metric = "worst-group"
    protocol = "wilds"

    def read(self, domain: str) -> Iterator[ImageFile]:
        years, splits = LATER.get(domain) or ([int(domain)], SPLITS)
        for region in REGIONS:
            # WILDS leaves the few images of no known region out of the worst region's accuracy.
            top, subgroup = self.root / "images" / region, None if region == "other" else region
            present = {folder.name for folder in top.iterdir()}
            for year in present & set(map(str, years)):
                for split in (split for split in splits if (top / year / split).is_dir()):
                    paths = images_in(top / year / split)
                    yield from (ImageFile(path, path.parent.name, split, subgroup=subgroup) for path in paths)
