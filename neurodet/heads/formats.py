"""The head formats, by the names under which files store them."""

from dataclasses import dataclass

from neurodet.heads.anchors import AnchorFormat, Reading
from neurodet.heads.distances import Distances
from neurodet.heads.format import HeadFormat
from neurodet.heads.maps import Maps


class Region(AnchorFormat):
    """YOLOv2's, which YOLO-LITE has."""

    name = "region"
    best_class_only = False
    reading = Reading(spread=1.0, exponential=True, softmax=True)
    reach = 0.25


@dataclass(frozen=True)
class Darknet(AnchorFormat):
    """Darknet's `[yolo]`, as in YOLOv3 and YOLOv4."""

    spreads: tuple[float, ...]
    """Each head's `scale_x_y`."""

    name = "darknet"
    best_class_only = False
    reading = Reading(spread=1.0, exponential=True, softmax=False)
    reach = 0.25

    @property
    def readings(self) -> list[Reading]:
        return [self.reading._replace(spread=spread) for spread in self.spreads]


class Yolov7(AnchorFormat):
    name = "yolov7"
    best_class_only = True
    reading = Reading(spread=2.0, exponential=False, softmax=False)
    reach = 0.5


class Yolov5(Yolov7):
    name = "yolov5"


class Yolox(AnchorFormat):
    """It has no anchors of its own, so each head gets one of the size of its cells."""

    name = "yolox"
    best_class_only = True
    reading = Reading(spread=0.0, exponential=True, softmax=False)
    reach = 1.0


FORMATS: dict[str, type[HeadFormat]] = {
    kind.name: kind for kind in (Region, Darknet, Yolov7, Yolov5, Yolox, Distances, Maps)
}
