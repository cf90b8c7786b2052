"""dgbench: a benchmark for domain generalisation.

Names are imported when first used, so that `dgbench --help` and `dgbench table` start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dgbench.plumbing.version import __version__ as __version__

if TYPE_CHECKING:
    from dgbench.adaptation import Adaptation as Adaptation
    from dgbench.branched import Branched as Branched
    from dgbench.data.download.run import download as download
    from dgbench.dataset import Arrays as Arrays
    from dgbench.dataset import Dataset as Dataset
    from dgbench.dataset import Domain as Domain
    from dgbench.dataset import Generated as Generated
    from dgbench.dataset import ImageFile as ImageFile
    from dgbench.dataset import Split as Split
    from dgbench.engine.derived.adapting import adapt as adapt
    from dgbench.engine.derived.averaging import average as average
    from dgbench.engine.derived.calibrating import calibrate as calibrate
    from dgbench.engine.device import Runtime as Runtime
    from dgbench.engine.embed import Embedding as Embedding
    from dgbench.engine.embed import embed as embed
    from dgbench.engine.plan import Request as Request
    from dgbench.engine.run import run as run
    from dgbench.errors import DgbenchError as DgbenchError
    from dgbench.errors import Unsupported as Unsupported
    from dgbench.errors import UserError as UserError
    from dgbench.method import Batch as Batch
    from dgbench.method import Method as Method
    from dgbench.method import Optimized as Optimized
    from dgbench.method import Rate as Rate
    from dgbench.method import Task as Task
    from dgbench.metrics import MetricPlugin as MetricPlugin
    from dgbench.options import Choice as Choice
    from dgbench.options import LogUniform as LogUniform
    from dgbench.options import Uniform as Uniform
    from dgbench.options import option as option
    from dgbench.plugins import register as register
    from dgbench.results.domainbed.importer import import_domainbed as import_domainbed
    from dgbench.shares import Shares as Shares
    from dgbench.spec import RunSpec as RunSpec
    from dgbench.studies.outline import Reproduction as Reproduction
    from dgbench.studies.running import reproduce as reproduce
    from dgbench.studies.stored import study_tables as study_tables
    from dgbench.tabulation.find import tables as tables
    from dgbench.tabulation.render.frames import dataframe as dataframe
    from dgbench.tools.cleaning import find_leftovers as find_leftovers
    from dgbench.tools.deploy.classifier import Classifier as Classifier
    from dgbench.tools.deploy.classifier import load as load
    from dgbench.tools.deploy.onnx_file import export as export
    from dgbench.tools.deploy.predictions import Prediction as Prediction
    from dgbench.tools.deploy.predictions import predict as predict
    from dgbench.tools.deploy.scoring import ModelOutcome as ModelOutcome
    from dgbench.tools.deploy.scoring import evaluate as evaluate
    from dgbench.tools.description import describe_run as describe_run
    from dgbench.tools.inspection import inspect as inspect
    from dgbench.tools.pack.archive import pack as pack
    from dgbench.tools.plot import Plot as Plot
    from dgbench.tools.plot import plot as plot
    from dgbench.tools.report.page import write_report as write_report
    from dgbench.workspace import Workspace as Workspace
    from dgbench.wrapper import Wrapper as Wrapper

_EXPORTS = {
    "adaptation": ("Adaptation",),
    "branched": ("Branched",),
    "data.download.run": ("download",),
    "tools.inspection": ("inspect",),
    "dataset": ("Arrays", "Dataset", "Domain", "Generated", "ImageFile", "Split"),
    "engine.derived.adapting": ("adapt",),
    "engine.derived.averaging": ("average",),
    "engine.derived.calibrating": ("calibrate",),
    "engine.device": ("Runtime",),
    "engine.embed": ("Embedding", "embed"),
    "engine.plan": ("Request",),
    "engine.run": ("run",),
    "errors": ("DgbenchError", "Unsupported", "UserError"),
    "method": ("Batch", "Method", "Optimized", "Rate", "Task"),
    "metrics": ("MetricPlugin",),
    "options": ("Choice", "LogUniform", "Uniform", "option"),
    "plugins": ("register",),
    "results.domainbed.importer": ("import_domainbed",),
    "shares": ("Shares",),
    "spec": ("RunSpec",),
    "studies.outline": ("Reproduction",),
    "studies.running": ("reproduce",),
    "studies.stored": ("study_tables",),
    "tabulation.render.frames": ("dataframe",),
    "tabulation.find": ("tables",),
    "tools.cleaning": ("find_leftovers",),
    "tools.deploy.classifier": ("Classifier", "load"),
    "tools.deploy.onnx_file": ("export",),
    "tools.deploy.predictions": ("Prediction", "predict"),
    "tools.deploy.scoring": ("ModelOutcome", "evaluate"),
    "tools.description": ("describe_run",),
    "tools.pack.archive": ("pack",),
    "tools.plot": ("Plot", "plot"),
    "tools.report.page": ("write_report",),
    "workspace": ("Workspace",),
    "wrapper": ("Wrapper",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dgbench' has no attribute '{name}'")
    return getattr(import_module(f"dgbench.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
