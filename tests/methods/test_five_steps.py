"""Our methods against what DomainBed's own code gave. `five_steps` says how to add a case."""

import json

import pytest

from five_steps import FOLDER, GROUPS, cases


@pytest.mark.parametrize(("group", "name"), [(group, name) for group in GROUPS for name in cases(group)])
def test_the_losses_and_weights_are_domainbeds(group, name):
    case, expected = cases(group)[name], json.loads((FOLDER / f"{group}.json").read_text("utf-8"))[name]
    found = case.ours(name)
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-4, abs=1e-5)
    for ours, theirs in zip(found["weights"], expected["weights"], strict=True):
        assert ours == pytest.approx(theirs, abs=case.tolerance)
