"""Filling a data set's folder, from the network or from files that the user already has.

A data set is a list of parts. Each part is one folder, which appears by a single rename once it is whole, so a folder
that exists is complete and needs no marker. The names here are what an adapter declares its parts with.
"""

from dgbench.data.download.parts import Files, FolderDataset, ImageFolder, ListedImages, Part, images_in
from dgbench.data.download.remote import Remote, Source, drive, github, hub, url
from dgbench.data.download.supply import Supply, Unusable

__all__ = [
    "Files",
    "FolderDataset",
    "ImageFolder",
    "ListedImages",
    "Part",
    "Remote",
    "Source",
    "Supply",
    "Unusable",
    "drive",
    "github",
    "hub",
    "images_in",
    "url",
]
