"""The footnote for a row under DomainBed's protocol whose method has a lower default weight than DomainBed's."""

from dgbench.options import show
from dgbench.spec import MethodSpec

DOMAINBED_FORMS: dict[str, dict[str, float | bool]] = {
    "cad": {"weight": 0.1},
    "condcad": {"weight": 0.1},
    "fishr": {"weight": 1000},
    "ib-erm": {"weight": 100},
    "ib-irm": {"weight": 100, "ib_weight": 100, "rescale": False},
    "iga": {"weight": 1000},
    "irm": {"weight": 100, "rescale": False},
    "rdm": {"weight": 5},
    "transfer": {"weight": 1},
    "trm": {"weight": 1},
    "vrex": {"weight": 10, "rescale": False},
}
"""The options that give each of these methods DomainBed's default weights."""
_UNRECORDED = {"irm": {"weight": 0.1, "rescale": True}}
"""The defaults of 0.1.0, whose records have none."""


def notes(method: MethodSpec) -> tuple[str, ...]:
    """A weight that the user set gets none, since it stands in the row's title."""
    ours = method.defaults or _UNRECORDED.get(method.name, {})
    theirs = {key: value for key, value in DOMAINBED_FORMS.get(method.name, {}).items() if key in ours}
    lower = [
        f"{key} is {show(ours[key])} where DomainBed's is {show(value)}"
        for key, value in theirs.items()
        if key not in method.changes and isinstance(ours[key], float) and ours[key] < value
    ]
    if not lower:
        return ()
    flags = " ".join(f"--set {key}={show(value)}" for key, value in theirs.items())
    return (f"The default {', and '.join(lower)}, so that it also learns under SGD. For DomainBed's, pass {flags}.",)
