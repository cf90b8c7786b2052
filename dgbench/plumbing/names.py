"""When two spellings are one name."""

import unicodedata

from dgbench.plumbing.files import legible


def tidy(name: str) -> str:
    """A name without stray spaces, and with its accents composed: macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", " ".join(legible(name).split()))


def fold(name: str) -> str:
    """The form in which classes and groups are compared."""
    return tidy(name.casefold())


def fold_domain(name: str) -> str:
    """The form in which domains are compared: `Real World`, `real-world` and `real_world` are one."""
    return fold(name).replace(" ", "_").replace("-", "_")


def run_together(name: str) -> str:
    """The form in which `IB_ERM` is `ib-erm`, and `ANDMask` is `and-mask`."""
    return fold_domain(name).replace("_", "")
