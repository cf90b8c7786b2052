"""`dgbench average` as a function."""

from collections.abc import Sequence

from dgbench.dataset import may_be
from dgbench.engine.derived.combining import Combination, combined_spec, in_order
from dgbench.engine.derived.parents import Finished
from dgbench.engine.device import Runtime
from dgbench.engine.plan import Plan
from dgbench.engine.provenance import with_plugins_of
from dgbench.engine.reopen import at_dataset, dataset_of
from dgbench.engine.run import carry_out
from dgbench.errors import UserError
from dgbench.results.outcome import Outcome
from dgbench.workspace import PathLike, Workspace


def average(
    runs: Sequence[PathLike],
    *,
    greedy: bool = False,
    ensemble: bool = False,
    dataset: str | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
    force: bool = False,
) -> list[Outcome]:
    """Make one run from several, score it on the domains that none has seen, and return an `Outcome` for each.

        (outcome,) = dgbench.average(["3f2a", "91bc", "c07e"], greedy=True)

    By default it takes the mean of their weights and estimates BN's statistics anew on the sources. That needs runs
    with the same layers and the same start, such as the trials of one seed.

    Args:
        runs: Ids, unique prefixes of them, or folders.
        greedy: Add the runs best first, and keep each only if source validation does not fall.
        ensemble: Average the logits instead. The runs may then differ in their seeds and methods.
        dataset: Where the sources are now, if they have moved.
        workspace: Where the data and the results are, and which plugins to load. The default follows the environment.
        runtime: The device, as in `Runtime("cpu")`. The default is a GPU if there is one.
        force: Make it anew, even if the same run has been made before.
    """
    workspace, runtime = workspace or Workspace(), runtime or Runtime()
    if greedy and ensemble:
        raise UserError("--greedy chooses among weights to average, and --ensemble keeps them all. Leave out one.")
    named = [Finished.find(run, workspace) for run in ([runs] if isinstance(runs, str) else runs)]
    parents = in_order(list({run.record.id: run for run in named}.values()))
    if len(parents) < 2:
        raise UserError("Name at least two different runs to average. `dgbench list runs` shows their ids.")
    for run in parents:
        workspace = with_plugins_of(run.spec, workspace, folder=run.folder, recorded=run.record.code)
    how: Combination = "ensemble" if ensemble else "greedy" if greedy else "average"
    spec = at_dataset(combined_spec(parents, how, workspace), dataset, workspace)
    seen = spec.seen_in(spec.dataset)
    unseen = tuple(name for name in may_be("target", dataset_of(spec, workspace).domains) if name not in seen)
    folders = tuple(str(run.folder.path) for run in parents)
    planned = Plan(spec, (spec.unlabelled.name,) if spec.unlabelled else unseen, parents=folders)
    return carry_out(planned, workspace, runtime, force=force)
