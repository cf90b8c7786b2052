"""Every registered method passes the checks of `dgbench check`. A wrapper is tried around bn."""

import pytest

from dgbench import Workspace
from dgbench.tools.check import check_method

CHEAPER = {"arm": {"width": 4}}  # its context network would take far longer than the small backbone


@pytest.mark.parametrize("name", [plugin.name for plugin in Workspace().registry.all("methods") if plugin.built_in])
def test_contract(name):
    report = check_method(name, settings=CHEAPER.get(name))
    assert not report.failures, str(report)
