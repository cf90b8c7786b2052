"""31 kinds of office object, in a shop's photos and in those of a good camera and a webcam."""

from dgbench import Domain, register
from dgbench.data.download import FolderDataset, drive

CLASSES = """
back_pack bike bike_helmet bookcase bottle calculator desk_chair desk_lamp desktop_computer file_cabinet headphones
keyboard laptop_computer letter_tray mobile_phone monitor mouse mug paper_notebook pen phone printer projector punchers
ring_binder ruler scissors speaker stapler tape_dispenser trash_can
"""
ARCHIVE = drive(
    "0B4IapRTv9pJ1WGZVd1VDMmhwdlE", "domain_adaptation_images.tar.gz", "md5:1b536d114869a5a8aa4580b89e9758fb"
)


@register("office-31", version=1, aliases=["office31"], title="Office-31")
class Office31(FolderDataset):
    domains = (
        Domain("amazon", "A", 2817, title="Amazon"),
        Domain("dslr", "D", 498, title="DSLR"),
        Domain("webcam", "W", 795, title="Webcam"),
    )
    classes = tuple(CLASSES.split())
    folder_names = tuple((domain.name, f"{domain.name}/images") for domain in domains)
    sources = ((ARCHIVE,),)
    protocol = "dson"
    citation = "Saenko et al., Adapting Visual Category Models to New Domains, ECCV 2010"
    tested_on = "miniature"
