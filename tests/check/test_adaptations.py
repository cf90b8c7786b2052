import pytest

from dgbench import Workspace
from dgbench.tools.check import check_adaptation, check_file
from support import write_plugin


@pytest.mark.parametrize("name", [plugin.name for plugin in Workspace(plugins=[]).registry.all("adaptations")])
def test_a_built_in_adaptation_passes(name):
    assert check_adaptation(name, settings={"steps": 2} if name == "finetune" else {}).failures == {}


@pytest.mark.parametrize(
    ("body", "failing", "words"),
    [
        ("self.shift = 1", "runs", "changes none"),
        ("self.method.head = torch.nn.Sequential(self.method.head)", "runs", "adds, removes or reshapes"),
        ("self.method.head.bias += time.time_ns() % 997", "repeats", "other weights"),
        ("self.method.head.bias += 1; self.method.head.register_forward_hook(lambda *a: -a[2])", "saves and loads", ""),
        ("self.site.draw(0)", "runs", "needs_labels = True"),
    ],
)
def test_a_fault_fails_its_check(body, failing, words, tmp_path):
    source = f"""
        import time, torch, dgbench

        @register("faulty")
        class Faulty(dgbench.Adaptation):
            def adapt(self):
                {body}
    """
    (checklist,) = check_file(write_plugin(tmp_path, source))
    assert list(checklist.failures) == [failing] and words in checklist.failures[failing]
