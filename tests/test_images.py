"""Images as people really save them, and the captions drawn on them."""

import io
import itertools
import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, ImageSequence, PngImagePlugin

import neurodet
from neurodet.data.depth import to_bytes
from neurodet.data.images import read_image
from neurodet.detection.drawing import annotated
from neurodet.detection.model import Detection
from neurodet.detection.sources import pixels_of
from neurodet.errors import NeurodetError
from neurodet.showcase.scans import scan

RGB = scan(0)[0][40:]
PICTURE = Image.fromarray(RGB)
GREY = np.asarray(PICTURE.convert("L"))


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(path, exif=exif, quality=98)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("alpha.png", lambda path: PICTURE.convert("RGBA").save(path)),
        ("palette.png", lambda path: PICTURE.quantize().save(path)),
        ("cmyk.jpg", lambda path: PICTURE.convert("CMYK").save(path, quality=98)),
        ("ré sumé.JPG", lambda path: PICTURE.save(path, quality=98)),
        ("a.jfif", lambda path: PICTURE.save(path, quality=98)),
        *((f"a.{suffix}", PICTURE.save) for suffix in ("ppm", "bmp", "gif", "jp2", "tif")),
        ("turned.jpg", turned),
        ("turned.png", turned),
    ],
)
def test_kinds_of_image_give_the_same_boxes_and_can_be_saved(name, save, tmp_path, demo_net):
    save(tmp_path / name)
    model = neurodet.load(demo_net)
    assert np.abs(read_image(tmp_path / name) - np.int32(PICTURE)).mean() < 3
    found, expected = (sorted(d.box for d in model.detect(x, 0.6)[0]) for x in (tmp_path, PICTURE))
    assert expected
    np.testing.assert_allclose(found, expected, atol=10)
    list(neurodet.run(model, tmp_path / name, save=tmp_path / "found"))
    assert np.shape(Image.open(tmp_path / "found" / name).convert("RGB")) == RGB.shape


@given(st.sampled_from([8, 10, 12, 14, 16]), st.sampled_from(["u2", "i4", "f4", "f8"]))
def test_a_byte_survives_any_usual_widening(bits, dtype):
    values = np.arange(256)
    for wide in (values << bits - 8, (values * (2**bits - 1) / 255).round()):
        np.testing.assert_array_equal(to_bytes(wide.astype(dtype)), values)


@pytest.mark.parametrize(
    ("suffix", "samples"),
    [
        *itertools.product([".png", ".tif"], [GREY, *(np.uint16(GREY) * n for n in (4, 16, 257))]),
        *itertools.product([".png", ".tif", ".ppm"], [np.uint16(RGB) * 16]),
        *itertools.product(
            [".tif"], [np.int32(GREY) * 16, np.float32(GREY / 255), np.float32(GREY)]
        ),
    ],
)
def test_a_deep_file_and_its_pillow_image_read_as_at_full_range(suffix, samples, tmp_path):
    cv2.imwrite(
        str(path := tmp_path / f"a{suffix}"), samples[..., ::-1] if samples.ndim > 2 else samples
    )
    expected = RGB if samples.ndim > 2 else np.dstack([GREY] * 3)
    (loaded := Image.open(path)).load()
    images = [path, Image.open(path), loaded, Image.open(io.BytesIO(path.read_bytes()))]
    for image in images + ([Image.fromarray(samples)] if samples.ndim == 2 else []):
        np.testing.assert_array_equal(pixels_of(image), expected)


def test_a_tiff_of_coloured_floats_is_read(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.tif"), np.float32(RGB[..., ::-1] / 255), [259, 1])
    np.testing.assert_array_equal(read_image(path), RGB)


def test_a_declared_depth_keeps_a_dark_scan_dark(tmp_path):
    dark, significant = GREY // 8, PngImagePlugin.PngInfo()
    significant.add(b"sBIT", bytes([12]))
    twelve = np.uint16(dark) * 16
    Image.fromarray(twelve).save(tmp_path / "a.png", pnginfo=significant)
    Image.fromarray(twelve).save(tmp_path / "a.tif", tiffinfo={281: 4095})
    Image.fromarray(4095 - twelve).save(tmp_path / "white.tif", tiffinfo={262: 0, 281: 4095})
    (tmp_path / "a.pgm").write_bytes(b"P5 320 280\n# 1\n4095\n" + twelve.astype(">u2").tobytes())
    for path in tmp_path.iterdir():
        for image in (path, Image.open(path)):
            np.testing.assert_array_equal(pixels_of(image)[..., 0], dark, path.name)


def test_a_pillow_image_that_was_drawn_on_is_not_read_from_its_file(tmp_path):
    Image.fromarray(np.uint16(GREY) * 16).save(tmp_path / "a.png")
    (image := Image.open(tmp_path / "a.png")).paste(0, (0, 0, 320, 100))
    np.testing.assert_array_equal(pixels_of(image)[..., 0], GREY * (np.arange(280) >= 100)[:, None])


@pytest.mark.parametrize(
    ("values", "cause"), [([0, np.nan], "not numbers"), ([-1000, 3000], "-1000"), ([0, 5.5], "5.5")]
)
def test_samples_of_no_usual_range_are_refused(values, cause):
    with pytest.raises(NeurodetError, match=cause):
        pixels_of(Image.fromarray(np.float32([values])))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_more(progressive, tmp_path):
    PICTURE.save(path := tmp_path / "a.jpg", progressive=progressive)
    whole, expected = path.read_bytes(), read_image(path)
    for missing in (1, 2):
        path.write_bytes(whole[:-missing])
        np.testing.assert_array_equal(read_image(path), expected)
    for missing in (200, 3000):
        path.write_bytes(whole[:-missing])
        with pytest.raises(NeurodetError, match="truncated"):
            read_image(path)


def test_a_huge_image_is_refused(tmp_path):
    Image.new("1", (20000, 20000)).save(path := tmp_path / "b.png")
    with pytest.raises(NeurodetError, match="pixels"):
        read_image(path)


def test_run_reads_every_page_and_follows_linked_folders(cli, demo_net, tmp_path, capsys):
    pages = [Image.fromarray(scan(seed)[0]) for seed in range(3)]
    for name in ("scans", "elsewhere"):
        (tmp_path / name).mkdir()
    pages[0].save(tiff := tmp_path / "elsewhere" / "a.tif", save_all=True, append_images=pages[1:])
    (tmp_path / "scans" / "linked").symlink_to("../elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to("../scans")
    code, out, _ = cli("run", demo_net, tmp_path / "scans", "--json", "--save", tmp_path / "found")
    model, results = neurodet.load(demo_net), json.loads(out)
    assert code == 0 and [r["image"][-7:] for r in results] == ["a.tif#0", "a.tif#1", "a.tif#2"]
    expected = model.detect(pages)
    assert [r["detections"] for r in results] == [[d.to_json() for d in ds] for ds in expected]
    assert len(list((tmp_path / "found").iterdir())) == 3
    assert model.detect(ImageSequence.Iterator(Image.open(tiff))) == expected
    assert model.detect(tiff) == expected[:1] and "a.tif has 3 pages" in capsys.readouterr().err


def test_a_generator_may_reuse_its_buffer_or_its_file(demo_net, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    model, pictures = neurodet.load(demo_net), [scan(seed)[0] for seed in range(12)]

    def one_buffer(buffer):
        for picture in pictures:
            buffer[:] = picture
            yield buffer

    def one_file(path):
        for picture in pictures:
            Image.fromarray(picture).save(path)
            yield path

    expected = model.detect(pictures)
    assert model.detect(one_buffer(pictures[0].copy())) == expected
    assert model.detect(one_file(tmp_path / "a.bmp")) == expected
    assert [r.detections for r in neurodet.run(model, one_file(tmp_path / "a.bmp"))] == expected


@pytest.mark.parametrize("letters", ["öß", "нож", "刀枪"])
def test_each_letter_of_a_caption_has_its_own_shape(letters):
    drawn = {annotated(RGB, [], letter).tobytes() for letter in letters}
    assert len(drawn) == len(letters)
    assert np.any(np.asarray(annotated(RGB, [Detection(letters, 1, (9, 30, 90, 90))])) != RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("place", ["exif", "xmp"])
def test_a_file_turns_as_pillow_turns_it(orientation, place, tmp_path):
    (exif := Image.Exif())[0x0112] = orientation
    xmp = f'<rdf:Description tiff:Orientation="{orientation}"/>'.encode()
    tag = {"exif": exif} if place == "exif" else {"xmp": xmp}
    PICTURE.save(path := tmp_path / "a.webp", lossless=True, **tag)
    np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(Image.open(path)))


def test_twelve_bit_colour_in_jpeg_2000_and_six_bit_grey_are_scaled(tmp_path):
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000]
    cv2.imwrite(str(tmp_path / "a.jp2"), np.uint16(RGB[..., ::-1]) * 16, lossless)
    assert np.abs(read_image(tmp_path / "a.jp2") - np.int32(RGB)).max() <= 1
    (tmp_path / "a.pgm").write_bytes(b"P5 320 280 63\n" + (GREY // 4).tobytes())
    np.testing.assert_array_equal(read_image(tmp_path / "a.pgm")[..., 0], GREY // 4 * 4)


def test_a_deep_tiff_in_separate_planes_is_refused_and_not_garbled(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.tif"), np.uint16(RGB))
    planar_tag = b"\x1c\x01\x03\0\x01\0\0\0"
    path.write_bytes(path.read_bytes().replace(planar_tag + b"\1", planar_tag + b"\2"))
    with pytest.raises(NeurodetError, match="3 separate planes of 16 bits; save it as"):
        read_image(path)
