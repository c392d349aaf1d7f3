"""The built-in detectors, each a short function from options to a blueprint."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import IMAGE, Concat, Conv, Graph, Node, Pool, Pooling, Upsample


@dataclass
class Builder:
    """Appends nodes named by kind and position, such as `conv12`, and returns each name."""

    width: float = 1.0
    nodes: list[Node] = field(default_factory=list)

    def conv(self, source: str, channels: int, kernel: int = 1, stride: int = 1) -> str:
        if self.width != 1:
            channels = 8 * max(1, round(channels * self.width / 8))
        return self._add(Conv(self._name("conv"), (source,), channels, kernel, stride))

    def head(self, source: str, channels: int, kernel: int = 1) -> str:
        return self._add(Conv(self._name("head"), (source,), channels, kernel, op="head"))

    def pool(self, source: str, kind: Pooling, kernel: int = 2) -> str:
        return self._add(Pool(self._name("pool"), (source,), kind, kernel))

    def upsample(self, source: str) -> str:
        return self._add(Upsample(self._name("upsample"), (source,)))

    def concat(self, *sources: str) -> str:
        return self._add(Concat(self._name("concat"), sources))

    def graph(self) -> Graph:
        return Graph(tuple(self.nodes))

    def _name(self, kind: str) -> str:
        return f"{kind}{len(self.nodes)}"

    def _add(self, node: Node) -> str:
        self.nodes.append(node)
        return node.name


def yolo_lite(
    classes: Sequence[str], size: int = 224, width: float = 1.0, pool: Pooling = "max"
) -> Blueprint:
    """YOLO-LITE, "trial 3": a chain of six 3x3 convolutions with one YOLOv2 head."""
    net, x = Builder(width), IMAGE
    for channels in (16, 32, 64, 128, 128):
        x = net.pool(net.conv(x, channels, 3), pool)
    anchors = ((35.0, 38.0), (109.0, 141.0), (212.0, 364.0), (301.0, 164.0), (532.0, 337.0))
    net.head(net.conv(x, 256, 3), len(anchors) * (5 + len(classes)))
    return Blueprint(net.graph(), tuple(classes), (anchors,), size, "region", "stretch")


def yolov7_tiny(
    classes: Sequence[str], size: int = 640, width: float = 1.0, pool: Pooling = "max"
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
    for x in [net.conv(x, c, 3) for x, c in ((small, 128), (medium, 256), (large, 512))]:
        net.head(x, 3 * (5 + len(classes)))
    anchors = (
        ((10.0, 13.0), (16.0, 30.0), (33.0, 23.0)),
        ((30.0, 61.0), (62.0, 45.0), (59.0, 119.0)),
        ((116.0, 90.0), (156.0, 198.0), (373.0, 326.0)),
    )
    return Blueprint(net.graph(), tuple(classes), anchors, size, "yolov7", "letterbox")


ARCHITECTURES = {"yolo-lite": yolo_lite, "yolov7-tiny": yolov7_tiny}
