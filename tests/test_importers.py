"""Upstream weights and PyTorch checkpoints, good and bad."""

import os
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import neurodet
from neurodet.errors import NeurodetError
from neurodet.graph.architectures import yolov7_tiny
from neurodet.graph.graph import run
from neurodet.graph.nodes import Activation, Conv
from neurodet.importers.loading import load_detector
from neurodet.nn import checkpoint
from neurodet.nn.detector import Detector
from neurodet.nn.operations import current, route
from neurodet.showcase.demo import CHECKPOINT
from tests.networks import random_pixels

PIXELS = random_pixels(0, 1, 64, 64)


def as_pixels(expected):
    return torch.from_numpy(expected["input"]).double() * (
        255 if expected["input"].max() <= 1 else 1
    )


@pytest.mark.parametrize("name", ["yolov7-tiny", "yolov7-tiny-quarter-qcfs"])
def test_upstream_checkpoints_give_upstreams_outputs(assets, name):
    expected = np.load(assets / "weights" / f"{name}.expected.npz")
    pixels = as_pixels(expected)
    detector = load_detector(assets / "weights" / f"{name}.pt", size=pixels.shape[3]).double()
    heads = [head.detach().numpy() for head in detector(pixels)]
    for i, head in enumerate(heads):
        ours = head.reshape(len(head), 3, -1, *head.shape[2:]).transpose(0, 1, 3, 4, 2)
        np.testing.assert_allclose(ours, expected[f"head{i}"], atol=1e-3)
    rows = detector.blueprint.head_format.decode([head[0] for head in heads], pixels.shape[3])
    np.testing.assert_allclose(rows, expected["decoded"][0], atol=1e-3)


def test_darknet_weights_give_opencvs_outputs(assets):
    expected = np.load(assets / "weights" / "yolo-lite-voc.expected.npz")
    detector = load_detector(assets / "weights" / "yolo-lite-voc.weights")
    head = detector(as_pixels(expected))[0].detach().numpy()
    np.testing.assert_allclose(head, expected["head"], atol=1e-3)
    rows = detector.blueprint.head_format.decode([head[0]], 224)[:, :5] / [224, 224, 224, 224, 1]
    by_cell = rows.reshape(5, 49, 5).transpose(1, 0, 2).reshape(-1, 5)
    np.testing.assert_allclose(by_cell, expected["boxes"].reshape(-1, 5)[:245], atol=1e-3)


def test_other_layers_are_refused_by_name(assets):
    with pytest.raises(NeurodetError, match="not supported: .*Shuffle_Block.*`neurodet train"):
        neurodet.load(assets / "weights" / "unsupported-yolov7-lite-t.pt")


@pytest.fixture
def pickled(tmp_path):
    """Saves a small model of classes named like upstream's, which are gone when it is loaded."""

    def module(kind, **parts):
        made = vars(fake).setdefault(kind, type(kind, (nn.Module,), {"__module__": "upstream"}))()
        for name, part in parts.items():
            setattr(made, name, part)
        return made

    def save(
        act=lambda module: nn.LeakyReLU(0.1), fused=False, wrap=lambda model: {"model": model}
    ):
        torch.manual_seed(0)
        conv, norm, head = (
            nn.Conv2d(3, 8, 3, 2, 1, bias=False),
            nn.BatchNorm2d(8),
            nn.Conv2d(8, 7, 1),
        )
        norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2), norm.eval()
        parts = (
            {"conv": nn.utils.fuse_conv_bn_eval(conv.eval(), norm)}
            if fused
            else {"conv": conv, "bn": norm}
        )
        detect = module("Detect", m=nn.ModuleList([head]), f=[1])
        detect.register_buffer("anchor_grid", torch.tensor([11.0, 17.0]).view(1, 1, 1, 1, 1, 2))
        layers = (
            module("Conv", **parts, act=act(module), f=-1),
            module("MP", m=nn.MaxPool2d(2, 2), f=-1),
        )
        model = module("Model", model=nn.Sequential(*layers, detect), names=["gun", "knife"])
        z = norm(conv(torch.from_numpy(PIXELS) / 255))
        sys.modules["upstream"] = fake
        torch.save(wrap(model), tmp_path / "up.pt")
        del sys.modules["upstream"]
        return (
            tmp_path / "up.pt",
            lambda f: head(nn.functional.max_pool2d(f(z), 2)).detach().numpy(),
        )

    fake = types.ModuleType("upstream")
    return save


@pytest.mark.parametrize("fused", [False, True])
def test_a_whole_model_loads_without_its_code(pickled, fused):
    path, expected = pickled(fused=fused)
    model = neurodet.load(path)
    assert (model.classes, model.blueprint.head_format.anchors) == (
        ("gun", "knife"),
        (((11, 17),),),
    )
    np.testing.assert_allclose(model.heads(PIXELS)[0], expected(nn.LeakyReLU(0.1)), atol=1e-5)


@pytest.mark.parametrize(("threshold", "levels"), [("thresh", "L"), ("up", "t")])
def test_both_spellings_of_qcfs_load_and_export(pickled, tmp_path, threshold, levels):
    path, expected = pickled(
        lambda make: make("IF", **{threshold: nn.Parameter(torch.tensor([1.5])), levels: 4})
    )
    wanted = expected(lambda z: 1.5 / 4 * torch.floor(z * 4 / 1.5 + 0.5).clip(0, 4))
    assert np.abs(neurodet.load(path).heads(PIXELS)[0] - wanted).mean() < 1e-3
    exported = neurodet.load(neurodet.export(path, tmp_path / "a.net", size=64).path)
    assert (
        exported.blueprint.head_format.anchors == (((11, 17),),)
        and exported.blueprint.resize == "letterbox"
    )
    assert (
        exported.classes == ("gun", "knife")
        and np.abs(exported.heads(PIXELS)[0] - wanted).mean() < 0.01
    )


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda make: make("Acon"), "Acon is not known.*ONNX"),
        (lambda make: make("IF", L=4), "threshold"),
        *(
            (
                lambda make, v=v: make("IF", L=4, thresh=nn.Parameter(torch.tensor(v))),
                "conv0 has a threshold",
            )
            for v in (0.0, -1.0, float("nan"))
        ),
    ],
)
def test_a_bad_activation_is_refused(pickled, act, cause):
    with pytest.raises(NeurodetError, match=cause):
        neurodet.load(pickled(act)[0])


def test_a_nan_weight_is_refused(pickled):
    def spoiled(model):
        model.model[0].conv.weight.data[0, 0, 0, 0] = float("nan")
        return model

    with pytest.raises(NeurodetError, match="conv0 has a weight that is not a number"):
        neurodet.load(pickled(wrap=spoiled)[0])


def test_a_small_file_that_claims_a_huge_tensor_is_refused(pickled):
    def inflated(model):
        model.model[0].bn.running_mean = torch.zeros(1).half().expand(2**40)
        return model

    with pytest.raises(NeurodetError, match="claims more than"):
        neurodet.load(pickled(wrap=inflated)[0])


def test_a_state_dict_asks_for_its_names_and_then_loads(assets, tmp_path):
    from neurodet.importers.tensors import state_of
    from neurodet.importers.unpickle import load_inert

    source = assets / "weights" / "yolov7-tiny.pt"
    torch.save(state_of(load_inert(source)["model"]), path := tmp_path / "state.pt")
    with pytest.raises(NeurodetError, match="--names"):
        neurodet.load(path)
    path.with_suffix(".names").write_text("\n".join("abcdefghijkl"))
    models = neurodet.load(path, activation="leaky"), neurodet.load(source)
    for ours, theirs in zip(*(model.heads(PIXELS) for model in models), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_state_dict_asks_for_its_activation_and_then_uses_it(tmp_path):
    torch.manual_seed(0)
    detector, state = Detector(yolov7_tiny("ab", 64, 0.25)), {}
    for layer in detector.hidden:
        nn.init.kaiming_normal_(layer.conv.weight)
        i, parts = layer.name.removeprefix("conv"), layer.state_dict().items()
        state |= {f"model.{i}.{key.replace('norm', 'bn')}": value for key, value in parts}
    for i, head in enumerate(detector.graph.heads):
        state |= detector[head.name].conv.state_dict(prefix=f"model.77.m.{i}.")
    state["model.77.anchor_grid"] = torch.ones(3, 1, 3, 1, 1, 2)
    torch.save(state, path := tmp_path / "state.pt")
    path.with_suffix(".names").write_text("a\nb")
    with pytest.raises(NeurodetError, match="which activation"):
        neurodet.load(path)

    def plain(node, inputs):
        if isinstance(node, Conv):
            return current(node, inputs, *detector[node.layer].conv.parameters())
        if isinstance(node, Activation):
            return activation(inputs[0] / (1 + 1e-3) ** 0.5)
        return route(node, inputs)

    for name, activation in (("silu", nn.SiLU()), ("relu", nn.ReLU())):  # noqa: B007
        expected = run(detector.graph.nodes, torch.from_numpy(PIXELS) / 255, plain)
        heads = neurodet.load(path, activation=name).heads(PIXELS)
        for ours, theirs in zip(heads, expected, strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-4)
    for prefix in ("module.", "_orig_mod.", "model."):
        torch.save({"model_state_dict": {prefix + k: v for k, v in state.items()}}, path)
        wrapped = neurodet.load(path, activation="relu").heads(PIXELS)
        np.testing.assert_array_equal(wrapped[0], heads[0])
    torch.save(state | {"model.3.attention.weight": torch.ones(1)}, path)
    with pytest.raises(NeurodetError, match="no supported layer uses: model.3.attention"):
        neurodet.load(path, activation="silu")


def test_silu_comes_before_its_max_pool(pickled):
    path, expected = pickled(lambda make: nn.SiLU())
    np.testing.assert_allclose(neurodet.load(path).heads(PIXELS)[0], expected(nn.SiLU()), atol=1e-5)


def test_a_checkpoint_that_fails_its_checksum_is_refused(scans, tmp_path):
    content = bytearray(CHECKPOINT.read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "last.pt").write_bytes(content)
    with pytest.raises(NeurodetError, match="damaged"):
        neurodet.load(tmp_path / "last.pt")
    with pytest.raises(NeurodetError, match="damaged"):
        neurodet.train(scans, tmp_path, resume=True)


@pytest.mark.parametrize("function", [os.system, os.mkdir, eval])
def test_a_pickle_cannot_run_anything(function, tmp_path):
    mark = tmp_path / "ran"
    argument = {os.system: f"touch {mark}", os.mkdir: str(mark), eval: f"open({str(mark)!r}, 'w')"}

    class Payload:
        def __reduce__(self):
            return function, (argument[function],)

    torch.save({"model": Payload()}, tmp_path / "bad.pt")
    with pytest.raises(NeurodetError, match="nothing was run"):
        neurodet.load(tmp_path / "bad.pt")
    assert not mark.exists()


def test_our_checkpoint_is_plain_versioned_and_checked(tmp_path):
    content = torch.load(CHECKPOINT, weights_only=True)
    torch.save(content | {"version": checkpoint.VERSION + 1}, tmp_path / "new.pt")
    with pytest.raises(NeurodetError, match="upgrade neurodet"):
        neurodet.load(tmp_path / "new.pt")
    (tmp_path / "cut.pt").write_bytes(CHECKPOINT.read_bytes()[:-1000])
    with pytest.raises(NeurodetError, match="truncated"):
        neurodet.load(tmp_path / "cut.pt")
