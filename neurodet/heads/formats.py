"""The head formats, by the names under which files store them."""

from neurodet.heads.anchors import AnchorFormat, Reading


class Region(AnchorFormat):
    """YOLOv2's, which YOLO-LITE has."""

    name = "region"
    best_class_only = False
    reading = Reading(spread=1.0, exponential=True, softmax=True)
    reach = 0.25


class Yolov7(AnchorFormat):
    name = "yolov7"
    best_class_only = True
    reading = Reading(spread=2.0, exponential=False, softmax=False)
    reach = 0.5


FORMATS: dict[str, type[AnchorFormat]] = {kind.name: kind for kind in (Region, Yolov7)}
