"""Scoring a model file on a data set."""

import os
from pathlib import Path

from neurodet.arguments import public
from neurodet.data.discover import open_dataset
from neurodet.detection import evaluation
from neurodet.detection.metrics import Scores
from neurodet.detection.options import RunOptions
from neurodet.progress import note
from neurodet.tasks.load import ModelOrPath, opened


@public
def evaluate(
    model: ModelOrPath,
    data: str | Path,
    split: str = "val",
    *,
    backend: str | None = None,
    schedule: str | None = None,
    steps: int | None = None,
    per_layer: bool = False,
    host_layers: int = 0,
) -> Scores:
    """mAP, precision, recall and F1. Under `torchrun` the processes share the images."""
    options = RunOptions.of(backend, schedule, steps, per_layer, host_layers)
    dataset = open_dataset(data, split)
    if (most := evaluation.most_boxes(dataset)) != evaluation.COCO_BOXES:
        note(f"Some images have over {evaluation.COCO_BOXES} objects, so {most} boxes each count")
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return evaluation.evaluate(opened(model), dataset, options)
    from neurodet.training.cluster import Cluster

    return evaluation.evaluate(opened(model), dataset, options, Cluster.join().outcomes)
