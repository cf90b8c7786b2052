"""Generated photos of four dog breeds, whose backgrounds tell the breed in the sources and mislead in the target.

The six tasks draw on one folder, which has two batches of 3,168 images for each breed and background.
"""

from collections.abc import Iterator, Sequence

from dgbench import Dataset, Domain, ImageFile, register
from dgbench.data.download import ImageFolder, Part, images_in, url

BREEDS = ("bulldog", "corgi", "dachshund", "labrador")
BACKGROUNDS = ("beach", "desert", "dirt", "jungle", "mountain", "snow")
PER_FOLDER = 3168
ARCHIVE = url("https://www.dropbox.com/s/e40j553480h3f3s/spawrious224.tar.gz?dl=1")

Draw = tuple[int, str, int]
"""A batch, a background, and how many of that folder's images to take."""


class Spawrious(Dataset):
    domains = (
        Domain("Test", "T", 8 * PER_FOLDER, role="target"),
        Domain("SC_group_1", "1", 4 * PER_FOLDER, title="Group 1", role="source"),
        Domain("SC_group_2", "2", 4 * PER_FOLDER, title="Group 2", role="source"),
    )
    classes = BREEDS
    shared_folder = "spawrious"
    protocol = "domainbed"
    citation = "Lynch et al., Spawrious: A Benchmark for Fine Control of Spurious Correlation Biases, 2023"
    tested_on = "miniature"

    seen: Sequence[str]
    """Each breed's background in the first source, in the order of `BREEDS`."""
    tested: Sequence[str]
    """Likewise in the target."""

    def draws(self, breed: int, source: int | None) -> Sequence[Draw]:
        """One breed's images in the source 0 or 1, or else in the target."""
        raise NotImplementedError

    def parts(self) -> Sequence[Part]:
        folders = {f"{name}_{batch}": f"{batch}/{name}" for batch in (0, 1) for name in BACKGROUNDS}
        return [
            ImageFolder(f"images/{name}", [(ARCHIVE,)], Domain(name, images=4 * PER_FOLDER), BREEDS, [upstream])
            for name, upstream in folders.items()
        ]

    def read(self, domain: str) -> Iterator[ImageFile]:
        source = {"SC_group_1": 0, "SC_group_2": 1}.get(domain)
        for place, breed in enumerate(BREEDS):
            for batch, background, count in self.draws(place, source):
                # By name, where DomainBed takes whichever files the disk lists first.
                paths = images_in(self.root / "images" / f"{background}_{batch}" / breed)
                yield from (ImageFile(path, breed) for path in paths[:count])


class OneToOne(Spawrious):
    """97% or 87% of a source's images have their breed's own background, and the others one that all breeds share."""

    shared: str

    def draws(self, breed: int, source: int | None) -> Sequence[Draw]:
        if source is None:
            return [(batch, self.tested[breed], PER_FOLDER) for batch in (0, 1)]
        own = int((0.97, 0.87)[source] * PER_FOLDER)
        return [(source, self.seen[breed], own), (source, self.shared, PER_FOLDER - own)]


class ManyToMany(Spawrious):
    """Two breeds share two backgrounds, and swap them between the sources. In the target they share two others."""

    def draws(self, breed: int, source: int | None) -> Sequence[Draw]:
        pair = breed, (breed + 2) % 4
        backgrounds = [self.tested[each] for each in pair] if source is None else [self.seen[pair[source]]]
        return [(0, background, PER_FOLDER) for background in backgrounds]


@register("spawrious-o2o-easy", version=1, title="Spawrious O2O-Easy")
class OneToOneEasy(OneToOne):
    """Dog breeds on misleading backgrounds: the easy one-to-one task."""

    seen = ("desert", "snow", "jungle", "dirt")
    tested = ("dirt", "jungle", "snow", "desert")
    shared = "beach"


@register("spawrious-o2o-medium", version=1, title="Spawrious O2O-Medium")
class OneToOneMedium(OneToOne):
    """Dog breeds on misleading backgrounds: the medium one-to-one task."""

    seen = ("mountain", "jungle", "beach", "dirt")
    tested = ("jungle", "snow", "dirt", "beach")
    shared = "desert"


@register("spawrious-o2o-hard", version=1, title="Spawrious O2O-Hard")
class OneToOneHard(OneToOne):
    """Dog breeds on misleading backgrounds: the hard one-to-one task."""

    seen = ("jungle", "desert", "mountain", "snow")
    tested = ("mountain", "jungle", "snow", "desert")
    shared = "beach"


@register("spawrious-m2m-easy", version=1, title="Spawrious M2M-Easy")
class ManyToManyEasy(ManyToMany):
    """Dog breeds on misleading backgrounds: the easy many-to-many task."""

    seen = ("desert", "jungle", "mountain", "dirt")
    tested = ("dirt", "desert", "jungle", "mountain")


@register("spawrious-m2m-medium", version=1, title="Spawrious M2M-Medium")
class ManyToManyMedium(ManyToMany):
    """Dog breeds on misleading backgrounds: the medium many-to-many task."""

    seen = ("beach", "desert", "snow", "mountain")
    tested = ("desert", "snow", "mountain", "beach")


@register("spawrious-m2m-hard", version=1, title="Spawrious M2M-Hard")
class ManyToManyHard(ManyToMany):
    """Dog breeds on misleading backgrounds: the hard many-to-many task."""

    seen = ("dirt", "beach", "jungle", "snow")
    tested = ("snow", "jungle", "beach", "dirt")
