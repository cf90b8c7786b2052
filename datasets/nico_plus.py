"""60 kinds of object in six contexts: the public part of NICO++, with 88,866 images.

The authors' training and test lists are not used.
"""

from dgbench import Domain, register
from dgbench.data.download import FolderDataset, url

CONTEXTS = ("autumn", "dim", "grass", "outdoor", "rock", "water")
CLASSES = """
airplane bear bicycle bird bus butterfly cactus car cat chair clock corn cow crab crocodile dog dolphin elephant
fishing_rod flower football fox frog giraffe goose gun hat helicopter horse hot_air_balloon kangaroo lifeboat lion
lizard mailbox monkey motorcycle ostrich owl pineapple pumpkin rabbit racket sailboat scooter seal sheep ship shrimp
spider squirrel sunflower tent tiger tortoise train truck umbrella wheat wolf
"""


@register("nico-plus", version=1, title="NICO++")
class NICOPlus(FolderDataset):
    domains = tuple(Domain(name, name[0].upper(), title=name.capitalize()) for name in CONTEXTS)
    classes = tuple(CLASSES.split())
    sources = ((url("https://www.dropbox.com/sh/u2bq2xo8sbax4pr/AACvgYpfQHfS7u_M3yJwkK-ra/track_1/track_1.zip?dl=1"),),)
    truncated_ok = True
    protocol = "domainbed"
    licence = "non-commercial research only"
    citation = "Zhang et al., NICO++: Towards Better Benchmarking for Domain Generalization, CVPR 2023"
    tested_on = "miniature"
