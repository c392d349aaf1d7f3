"""PyTorch modules and ONNX files, from import to spikes, against the module itself."""

import cv2
import numpy as np
import pytest
import torch
from torch import nn
from torchvision.ops import box_convert

import neurodet
from neurodet.detection.resize import fit
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import Attention
from neurodet.graph.size import Size
from neurodet.importers.loading import load_detector
from neurodet.showcase.scans import scan
from tests import modules

FRAMES = [fit(scan(seed)[0], Size(96, 64), "letterbox")[0] for seed in (1000, 1001)]
PIXELS = np.stack(FRAMES).transpose(0, 3, 1, 2)


def made(make, *arguments):
    torch.manual_seed(0)
    return make(*arguments).eval().requires_grad_(False)


def maps_of(module, pixels):
    outputs = module(torch.tensor(pixels) / 255)
    return [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]


def missed(ours, theirs):
    return max(
        np.square(a - b).mean() / b.var((0, 2, 3)).mean() for a, b in zip(ours, theirs, strict=True)
    )


def as_onnx(module, path, channels=3):
    torch.onnx.export(module, (torch.zeros(1, channels, 64, 96),), path, verbose=False)
    return path


@pytest.mark.parametrize("make", [modules.residual, modules.activations, modules.attending])
def test_a_module_imports_exactly_and_spikes_closely(make, scans, tmp_path):
    module = made(make)
    expected = maps_of(module, PIXELS)
    for ours, theirs in zip(
        neurodet.load(module, size="96x64").heads(PIXELS), expected, strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    converted = neurodet.convert(module, scans, tmp_path / "a.pt", size=(96, 64))
    model = neurodet.load(neurodet.export(converted, tmp_path / "a.net").path)
    assert missed(model.heads(PIXELS), expected) < 0.01
    assert missed(model.heads(PIXELS), neurodet.load(converted).heads(PIXELS)) < 0.01
    assert bool(model.network.graph.all(Attention)) == (make is modules.attending)
    with pytest.raises(NeurodetError, match="not those of a known detector.*`heads`"):
        model.detect(scan(0)[0])
    for plain_only in ({"schedule": "rate"}, {"backend": "netx"}):
        with pytest.raises(NeurodetError, match="neurodet convert --levels"):
            model.heads(PIXELS, **plain_only)


def test_keeping_less_takes_fewer_spikes_and_levels_make_it_plain(scans, tmp_path):
    source = as_onnx(made(modules.residual), tmp_path / "a.onnx")

    def converted(**goal):
        result = neurodet.convert(source, scans, tmp_path / "a.pt", **goal)
        model = neurodet.load(neurodet.export(result, tmp_path / "a.net").path)
        error = missed(model.heads(PIXELS), neurodet.load(source).heads(PIXELS))
        return model, error, neurodet.energy(model, scans).to_json()["synaptic_ops"]

    (_, fine, dear), (_, coarse, cheap) = converted(), converted(keep=0.8)
    assert fine < coarse and cheap < 0.7 * dear
    plain, error, _ = converted(levels=31, epochs=0)
    assert plain.network.graph.is_plain and error < 0.2


def test_qcfs_modules_keep_their_thresholds_and_stay_plain(scans, tmp_path):
    module = made(modules.spiking)
    detector = load_detector(neurodet.convert(module, scans, tmp_path / "a.pt", size=64))
    ceilings = [layer.log_ceiling.exp().tolist() for layer in detector.hidden]
    assert ceilings == [pytest.approx([1.5] * 8), pytest.approx([1.0, 2.5] * 4)]
    model = neurodet.load(neurodet.export(tmp_path / "a.pt", tmp_path / "a.net").path)
    assert model.levels == 4 and neurodet.inspect(model)["loihi"]["cores"]
    assert missed(model.heads(PIXELS), maps_of(module, PIXELS)) < 0.03


@pytest.mark.parametrize("channels", [1, 5])
def test_an_input_that_is_not_rgb(channels, tmp_path):
    (folder := tmp_path / "images").mkdir()
    images = [np.dstack([scan(seed + i)[0][..., 0] for i in range(channels)]) for seed in range(6)]
    for i, image in enumerate(images):
        cv2.imwritemulti(folder / f"{i}.tif", list(image.transpose(2, 0, 1)))
    source = as_onnx(module := made(modules.spectral, channels), tmp_path / "a.onnx", channels)
    result = neurodet.convert(source, folder, tmp_path / "a.pt", epochs=1, batch=2)
    model = neurodet.load(neurodet.export(result, tmp_path / "a.net").path)
    pixels = np.stack(images)[:, :64, :96].transpose(0, 3, 1, 2)
    assert missed(model.heads(pixels), maps_of(module, pixels)) < 0.02
    np.testing.assert_equal(model.spikes(folder / "0.tif"), model.spikes(images[0]))
    np.testing.assert_equal(model.heads(pixels[:1], backend="lava"), model.heads(pixels[:1]))
    with pytest.raises(NeurodetError, match=rf"\[N, {channels}, H, W\]"):
        model.heads(PIXELS)


def test_a_known_head_is_told_by_its_decoding_and_asks_for_names(tmp_path):
    source = as_onnx(module := made(modules.anchor_free), tmp_path / "a.onnx")
    with pytest.raises(NeurodetError, match="2 classes.*--names"):
        neurodet.load(source)
    source.with_suffix(".names").write_text("gun\nknife")
    model, (expected,) = neurodet.load(source), maps_of(module, PIXELS[:1])
    rows = model.blueprint.head_format.decode([head[0] for head in model.heads(PIXELS[:1])], 96)
    corners = box_convert(torch.tensor(rows[:, :4]), "cxcywh", "xyxy")
    np.testing.assert_allclose(np.c_[corners, rows[:, 5:]], expected[0].T, atol=1e-3)
    assert model.classes == ("gun", "knife") and model.detect(scan(0)[0])[0]
    backwards = neurodet.load(source, pixels="bgr255").heads(PIXELS[:, ::-1] // 128)
    np.testing.assert_allclose(backwards[0], model.heads(PIXELS // 128 * 255)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (modules.Wired(lambda _, x: x * x.mean((2, 3), keepdim=True).sigmoid()), "ReduceMean"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "Resize"),
        (nn.ConvTranspose2d(4, 4, 2, 2), "ConvTranspose"),
        (modules.Wired(lambda _, x: x.flip(3)), "crops, flips or transposes"),
        (modules.Wired(lambda _, x: x if x.sum() > 0 else -x), "cannot trace"),
    ],
)
def test_anything_else_is_refused_by_name_before_any_work(middle, cause, tmp_path):
    module = nn.Sequential(modules.block(3, 4), middle, modules.block(4, 4), nn.Conv2d(4, 2, 1))
    with pytest.raises(NeurodetError, match=cause):
        neurodet.convert(module, tmp_path / "no such data", tmp_path / "a.pt", size=32)


def test_a_damaged_onnx_file_and_a_module_without_a_size_are_refused(tmp_path):
    (path := tmp_path / "a.onnx").write_bytes(b"\x08\x07\x12" + bytes(range(200)))
    with pytest.raises(NeurodetError, match="not a readable ONNX model"):
        neurodet.load(path)
    with pytest.raises(NeurodetError, match="size="):
        neurodet.load(modules.spectral(3))
