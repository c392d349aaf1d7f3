"""The built-in detectors, each a short function from options to a blueprint."""

from collections.abc import Sequence

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.builder import Builder
from neurodet.graph.nodes import IMAGE, Pooling
from neurodet.graph.size import SizeLike
from neurodet.heads.formats import Region, Yolov7


def yolo_lite(
    classes: Sequence[str], size: SizeLike = 224, width: float = 1.0, pool: Pooling = "max"
) -> Blueprint:
    """YOLO-LITE, "trial 3": a chain of six 3x3 convolutions with one YOLOv2 head."""
    net, x = Builder(width), IMAGE
    for channels in (16, 32, 64, 128, 128):
        x = net.pool(net.conv(x, channels, 3), pool)
    anchors = ((35.0, 38.0), (109.0, 141.0), (212.0, 364.0), (301.0, 164.0), (532.0, 337.0))
    heads = Region((anchors,))
    net.head(net.conv(x, 256, 3), *heads.channels(len(classes)))
    return Blueprint(net.graph(size), tuple(classes), heads, "stretch")


def yolov7_tiny(
    classes: Sequence[str], size: SizeLike = 640, width: float = 1.0, pool: Pooling = "max"
) -> Blueprint:
    """YOLOv7-tiny. Layers are numbered as upstream numbers them."""
    net = Builder(width)

    def elan(x: str, channels: int) -> str:
        taps = [net.conv(x, channels), net.conv(x, channels)]
        for _ in range(2):
            taps.append(net.conv(taps[-1], channels, 3))
        return net.conv(net.concat(*reversed(taps)), 2 * channels)

    def pyramid(x: str) -> str:
        bypass, inner = net.conv(x, 256), net.conv(x, 256)
        pools = [net.pool(inner, pool, kernel) for kernel in (5, 9, 13)]
        mixed = net.conv(net.concat(*reversed(pools), inner), 256)
        return net.conv(net.concat(mixed, bypass), 256)

    def refine(coarse: str, fine: str, channels: int) -> str:
        raised = net.upsample(net.conv(coarse, 2 * channels))
        return elan(net.concat(net.conv(fine, 2 * channels), raised), channels)

    def coarsen(fine: str, coarse: str, channels: int) -> str:
        return elan(net.concat(net.conv(fine, 2 * channels, 3, 2), coarse), channels)

    by4 = elan(net.conv(net.conv(IMAGE, 32, 3, 2), 64, 3, 2), 32)
    by8 = elan(net.pool(by4, pool), 64)
    by16 = elan(net.pool(by8, pool), 128)
    by32 = pyramid(elan(net.pool(by16, pool), 256))
    middle = refine(by32, by16, 64)
    small = refine(middle, by8, 32)
    medium = coarsen(small, middle, 64)
    large = coarsen(medium, by32, 128)
    anchors = (
        ((10.0, 13.0), (16.0, 30.0), (33.0, 23.0)),
        ((30.0, 61.0), (62.0, 45.0), (59.0, 119.0)),
        ((116.0, 90.0), (156.0, 198.0), (373.0, 326.0)),
    )
    heads = Yolov7(anchors)
    features = [net.conv(x, c, 3) for x, c in ((small, 128), (medium, 256), (large, 512))]
    for x, channels in zip(features, heads.channels(len(classes)), strict=True):
        net.head(x, channels)
    return Blueprint(net.graph(size), tuple(classes), heads, "letterbox")


ARCHITECTURES = {"yolo-lite": yolo_lite, "yolov7-tiny": yolov7_tiny}
