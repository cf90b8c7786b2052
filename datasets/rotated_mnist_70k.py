"""All 70,000 digits of MNIST, divided among six angles: DomainBed's RotatedMNIST.

DomainBed divides the digits anew in each run. Here the division is fixed, so every run of a table has the same target.
"""

from dgbench import Arrays, Domain, Generated, register
from dgbench.data.digits import content
from dgbench.data.mnist import ANGLES, FromMNIST, rotate


@register("rotated-mnist-70k", version=1, title="Rotated MNIST 70k")
class RotatedMNIST70k(FromMNIST):
    domains = tuple(Domain(str(angle), images=11667 if angle < 60 else 11666, title=f"{angle}°") for angle in ANGLES)
    protocol = "domainbed"
    citation = "Gulrajani and Lopez-Paz, In Search of Lost Domain Generalization, ICLR 2021"

    def read(self, domain: str) -> Generated:
        images, labels = self.deal(domain)
        recipe = {"version": 1, "digits": content(images, labels)}
        return Generated(recipe, lambda: Arrays(rotate(images, int(domain)), labels))
