"""`train --init`: giving a new method the weights of a finished one."""

from torch import Tensor, nn

from dgbench.errors import UserError
from dgbench.method import Method
from dgbench.nn.fixed import Fixed
from dgbench.nn.statistics import norm_layers
from dgbench.plumbing.tensors import restore
from dgbench.spec import RunSpec
from dgbench.wrapper import innermost


class Start:
    """The same method on the same task gets all that it had learnt. Any other gets the backbone, and the head."""

    def __init__(self, spec: RunSpec, earlier: Method) -> None:
        assert spec.made
        self._spec, self._parent, self._earlier = spec, spec.made.parents[0], innermost(earlier)
        own, theirs = spec, self._parent.spec
        self._same_classes = own.classes == theirs.classes
        self._same_task = (own.method.name, own.source_names) == (theirs.method.name, theirs.source_names)
        self._given = self._done = False

    def before_setup(self, backbone: nn.Module) -> None:
        """As pretrained weights, so that the method's surgery and its copies start from them."""
        trained = self._earlier.backbone
        self._given = _copy(trained.network if isinstance(trained, Fixed) else trained, backbone)

    def after_setup(self, built: Method, outermost: bool) -> None:
        """For the method and then each wrapper, until the weights fit: a wrapper may bring the head that they have."""
        try:
            if not self._done:
                self._fill(innermost(built))
                self._done = True
        except UserError:
            if outermost:
                raise

    def _fill(self, method: Method) -> None:
        if self._same_classes and self._same_task and fits(self._earlier, method):
            # Other buffers hold counters and running means, which belong to the earlier training.
            for own, theirs in zip(_learnt(method), _learnt(self._earlier), strict=True):
                own.data.copy_(theirs)
            return
        if not self._given:
            raise UserError(
                f"Run {self._parent.run} is of {self._parent.spec.name}, whose backbone has other layers than the "
                f"plain {self._spec.protocol.backbone}. Only the same method, with the same options, sources and "
                "classes, can start from it. Name a run of bn with --init."
            )
        heads = [getattr(each, "head", None) for each in (self._earlier, method)]
        if self._same_classes and not _copy(*heads):
            raise UserError(
                f"The head of run {self._parent.run} ({self._parent.spec.name}) does not fit {self._spec.method_name}. "
                "Name a run of the same method with --init."
            )


def fits(first: nn.Module, second: nn.Module) -> bool:
    """Whether they have tensors of the same names and shapes. An empty one takes any shape."""
    own, theirs = first.state_dict(), second.state_dict()
    shaped = (
        own[key].shape == value.shape or not (own[key].numel() and value.numel()) for key, value in theirs.items()
    )
    return own.keys() == theirs.keys() and all(shaped)


def _learnt(method: Method) -> list[Tensor]:
    statistics = (each for layer in norm_layers(method) for each in (layer.running_mean, layer.running_var))
    return [*method.parameters(), *statistics]


def _copy(source: nn.Module | None, target: nn.Module | None) -> bool:
    if source is None or target is None or not fits(source, target):
        return False
    restore(target, source.state_dict())
    return True
