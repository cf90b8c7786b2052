from unittest.mock import patch

from five_steps import RATE, Case


def averaging_from_the_third_step():
    """DomainBed's start is a constant. Its mean includes the weights from just before that step."""
    from domainbed.algorithms import ERMPlusPlus

    def earlier(model, *arguments, build=ERMPlusPlus.__init__):
        build(model, *arguments)
        model.sma_start_iter = 4

    return patch.object(ERMPlusPlus, "__init__", earlier)


def trained_or_averaged(model):
    return (model.network_sma if model.global_iter else model.network).parameters()


CASES = {
    "erm-plus-plus": Case(
        {"warmup": 0.4, "warmup_rate": 3.0, "start": 0.4},
        "ERMPlusPlus",
        {"lars": False, "linear_lr": 3 * RATE, "linear_steps": 1, "freeze_bn": True},
        their_patches=averaging_from_the_third_step,
        their_weights=trained_or_averaged,
    ),
}
