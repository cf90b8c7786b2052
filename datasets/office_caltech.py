"""The ten kinds of object that Office-31 shares with Caltech-256."""

from dgbench import Domain, register
from dgbench.data.download import FolderDataset, url

REPOSITORY = "https://github.com/ChristophRaab/Office_Caltech_DA_Dataset"
CLASSES = "backpack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"


@register("office-caltech", version=1, title="Office-Caltech")
class OfficeCaltech(FolderDataset):
    domains = (
        Domain("amazon", "A", 958, title="Amazon"),
        Domain("caltech", "C", 1123, title="Caltech"),
        Domain("dslr", "D", 157, title="DSLR"),
        Domain("webcam", "W", 295, title="Webcam"),
    )
    classes = tuple(CLASSES.split())
    # The authors' own link is reported dead.
    sources = ((url(f"{REPOSITORY}/archive/91ad5c3f5b7b205083692e2aa62630692596cb1a.zip"),),)
    protocol = "dson"
    citation = "Gong et al., Geodesic Flow Kernel for Unsupervised Domain Adaptation, CVPR 2012"
    tested_on = "real data"
