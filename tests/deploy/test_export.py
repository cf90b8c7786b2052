import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import dgbench
from support import ROOT, write_plugin


@pytest.fixture
def consumer(examples):
    """The functions of the page's script, which uses nothing of dgbench."""
    (script,) = examples("deploy.md", "python")
    exec(script, names := {"__name__": "consumer"})
    return names


@pytest.mark.parametrize(
    ("method", "protocol"),
    [
        ("bn", {"resize": "crop"}),
        ("ibn", {"resize": "pad"}),
        ("dsbn", {"cache_scale": 1}),
        ("sn", {"cache_scale": 2.3}),
        ("dson", {}),
        ("fusion", {}),
        ("lre-svm", {"image_size": 40}),
        ("bn+swad", {}),
    ],
)
def test_pillow_and_onnxruntime_give_the_stored_logits(train, scored, consumer, method, protocol):
    outcome = train(method, **protocol)
    file = dgbench.export(outcome.run, "out/model.onnx")
    assert list(Path("out").iterdir()) == [file]
    onnx.checker.check_model(file)
    assert str(ROOT).encode() not in file.read_bytes() and b"site-packages" not in file.read_bytes()

    session = onnxruntime.InferenceSession(file)
    metadata, expected = session.get_modelmeta().custom_metadata_map, scored(outcome)
    assert json.loads(metadata.pop("classes")) == ["=cat", "dög"]
    preprocessing = json.loads(metadata.pop("preprocessing"))
    weights = outcome.as_dict()["weights_sha256"]
    assert (metadata.pop("temperature"), metadata.pop("adapted_to")) == ("1.0", "[]")
    assert metadata == {"format": "1", "run": outcome.run, "method": method, "weights_sha256": weights}
    images = np.stack([consumer["prepare"](path, **preprocessing) for path in expected])
    model = dgbench.load(outcome.run)
    np.testing.assert_allclose(images, np.stack([model.read(path) for path in expected]), atol=1e-5)
    for count in (1, 2, len(images)):
        (logits,) = session.run(["logits"], {"images": images[:count]})
        np.testing.assert_allclose(logits, np.stack(list(expected.values()))[:count], atol=2e-4)

    labels, confidences = zip(*consumer["classify"](session, expected), strict=True)
    predictions = dgbench.predict(outcome.run, expected)
    assert list(labels) == [p.label for p in predictions]
    assert confidences == pytest.approx([p.confidence for p in predictions], abs=1e-4)


@pytest.mark.parametrize(
    ("logits", "reason"),
    [
        ("logits if logits.sum() > -1e9 else -logits", "cannot handle its `predict`"),
        ("logits + torch.compiler.is_exporting()", "other logits in ONNX Runtime"),
    ],
)
def test_a_method_that_cannot_be_traced_is_refused_and_the_old_file_stays(cli, train, tmp_path, logits, reason):
    body = f"""
        @register("odd")
        class Odd(Method):
            def predict(self, images):
                logits = super().predict(images)
                return {logits}
    """
    run = train("odd", dgbench.Workspace(plugins=[write_plugin(tmp_path, body)]), fixed_features=True).run
    Path("model.onnx").write_text("earlier")
    result = cli("export", run, "--output", "model.onnx")
    assert (result.code, result.out) == (2, "")
    assert reason in result.err and "dgbench predict" in result.err and len(result.err.splitlines()) == 2
    assert Path("model.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    ("output", "cause"), [(".", "is a folder"), ("new/", "is a folder"), ("file/model.onnx", "is a file")]
)
def test_a_bad_output_is_refused_before_any_work(cli, output, cause):
    Path("file").touch()
    result = cli("export", "no-run", "--output", output)
    assert result.code == 2 and cause in result.err


def test_the_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setattr("dgbench.plumbing.extras.find_spec", lambda module: module != "onnxscript")
    result = cli("export", "no-run", "--output", "model.onnx")
    assert result.code == 2 and "onnxscript" in result.err and 'pip install ".[export]"' in result.err
