"""A run as one ONNX file, which says how to prepare its input."""

import io
import json
import logging
import os
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from dgbench.data.files.images import draft_side
from dgbench.engine.predict import context_size
from dgbench.errors import Unsupported, UserError, first_line, unknown
from dgbench.plumbing import extras
from dgbench.plumbing.files import user_path, write_bytes
from dgbench.plumbing.version import __version__
from dgbench.tools.deploy.classifier import Classifier, batch_warning, load, value_range
from dgbench.workspace import PathLike, Workspace

log = logging.getLogger(__name__)

FORMAT = 1
"""Of the metadata. Raise it when a consumer of the old form would prepare images wrongly."""
_OPSET = 18
_MOST_BYTES = 2**31 - 1
"""Protocol buffers' limit."""
_TOLERANCE = 1e-3
"""For logits up to 1; it grows with larger ones."""

_RESIZE = {
    "stretch": "Resize to {width} x {height} (width x height), whatever the aspect ratio",
    "crop": "Crop about the centre and resize to {width} x {height} (width x height), as ImageOps.fit does",
    "pad": "Scale to fit into {width} x {height} (width x height), rounding each side, to at least 1 pixel, and paste "
    "on black with the left and top margins rounded down",
}


def export(
    run: PathLike, output: PathLike, *, format: Literal["onnx"] = "onnx", workspace: Workspace | None = None
) -> Path:
    """Write a run's whole predictor as one file, and return its path. Example:

        dgbench.export("3f2a", "model.onnx")

    The model maps `images`, as a `Classifier` takes them, to `logits`. Its metadata lists the classes and says how to
    prepare an image. It is written only once ONNX Runtime has given the same logits as PyTorch. This needs the
    `export` extra.

    Args:
        run: The run's id, a unique prefix of it, or its folder.
        output: The file to write. One that exists is replaced.
        format: "onnx", the only one.
        workspace: Where the results are, and which plugins to load. The default follows the environment.
    """
    if format != "onnx":
        raise unknown("format", format, ["onnx"])
    extras.require("export", "Exporting", "onnx", "onnxscript", "onnxruntime")
    path = user_path(output)
    if path.is_dir() or str(output).endswith("/"):
        raise UserError(f"{path} is a folder. Give --output a file's name, such as {path / 'model.onnx'}.")
    if not (above := next(folder for folder in path.absolute().parents if folder.exists())).is_dir():
        raise UserError(f"{above} is a file, so nothing can be written below it. Give --output another path.")
    classifier = load(run, workspace=workspace).requires_grad_(False)
    spec = classifier.record.spec
    log.info("Exporting run %s: %s on %s.", spec.id, spec.name, spec.conditions.backbone)
    try:
        with _quiet():
            content = _convert(classifier)
            _compare(content, classifier)
    except Exception as error:  # tracing runs the method's own code, and the libraries' errors share no base class
        raise UserError(
            f"{spec.name} on {spec.conditions.backbone} cannot be exported: {_reason(error)}. "
            "`dgbench predict` and `dgbench.load` can still use the run."
        ) from error
    write_bytes(path, content)
    return path


def _convert(classifier: Classifier) -> bytes:
    program = torch.onnx.export(
        classifier,
        (torch.zeros(2, 3, *classifier.image_size),),  # torch.export would take a batch of 1 for a constant
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=({0: "N"},),
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model = program.model
    if sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value) > _MOST_BYTES:
        raise Unsupported("has more weights than the 2 GB that one ONNX file can hold")
    # The exporter's notes are stack traces, with this machine's paths in them.
    model.graph.metadata_props.clear()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    preprocessing = _preprocessing(classifier)
    record = classifier.record
    assert record.selected
    model.producer_name, model.producer_version = "dgbench", __version__
    model.doc_string = _in_words(preprocessing)
    model.metadata_props.update(
        format=str(FORMAT),
        run=record.id,
        method=record.spec.name,
        weights_sha256=record.selected.weights_sha256,
        classes=json.dumps(classifier.classes),
        preprocessing=json.dumps(preprocessing),
        temperature=str(record.temperature or 1.0),
        adapted_to=json.dumps(list(dict.fromkeys(site.name for site in record.spec.sites))),
    )
    if size := context_size(classifier.method):
        model.doc_string += f"\n{record.spec.name} {batch_warning(classifier.method)}"
        model.metadata_props["context_size"] = str(size)
    return program.model_proto.SerializeToString()


def _preprocessing(classifier: Classifier) -> dict[str, Any]:
    spec, protocol = classifier.record.spec, classifier.record.spec.conditions
    return {
        "jpeg_draft": draft_side(max(protocol.cache_size)),
        "value_range": value_range(spec),
        "resize": protocol.resize,
        "resize_to": protocol.cache_size,
        "image_size": protocol.image_size,
    }


def _in_words(preprocessing: dict[str, Any]) -> str:
    side, (low, high) = preprocessing["jpeg_draft"], preprocessing["value_range"]
    (first_height, first_width), (height, width) = preprocessing["resize_to"], preprocessing["image_size"]
    steps = [
        f"Open it, call draft(None, ({side}, {side})), and turn it upright by its EXIF tag",
        f"If it has over 8 bits a channel, map {low:g} to 0 and {high:g} to 255, clip and round",
        "Convert to RGB, with any transparency on white",
        _RESIZE[preprocessing["resize"]].format(height=first_height, width=first_width) + ", with BILINEAR",
    ]
    if (first_height, first_width) != (height, width):
        steps.append(f"Resize each channel again, in mode F, to {width} x {height} with BILINEAR")
    heading = (
        f"From 'images', float32 RGB in [0, 1] shaped N x 3 x {height} x {width}, to 'logits' for the metadata's "
        "'classes'. To prepare an image with Pillow:"
    )
    return "\n".join([heading, *(f"{number}. {step}." for number, step in enumerate([*steps, "Divide by 255"], 1))])


def _compare(content: bytes, classifier: Classifier) -> None:
    """Tracing can silently fix the batch size or take one side of a branch, so other batches are tried."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers, from the moment it is imported
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    for count in (1, 3):
        images = torch.rand(count, 3, *classifier.image_size, generator=torch.Generator().manual_seed(count))
        with torch.no_grad():
            expected = classifier(images).numpy()
        (found,) = session.run(None, {"images": images.numpy()})
        margin = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=1)
        if found.shape != expected.shape or not np.allclose(found, expected, rtol=0, atol=margin):
            raise Unsupported(f"gives other logits in ONNX Runtime than in PyTorch for a batch of {count}")


def _reason(error: BaseException) -> str:
    """The exporter's own error only says at which stage it failed."""
    if isinstance(error, Unsupported):
        return f"it {first_line(error).rstrip('.')}"
    if error.__cause__:
        return _reason(error.__cause__)
    return f"the ONNX tools cannot handle its `predict` ({textwrap.shorten(first_line(error), 200)})"


@contextmanager
def _quiet() -> Iterator[None]:
    """Without the exporter's warnings and partial graphs, which are meant for PyTorch's developers."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
