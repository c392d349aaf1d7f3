"""The YOLO-LITE poster's measures, mAP and frames a second, for float and spiking networks.

python sim/yolo_lite_paper.py voc.weights voc-bn.weights --data VOC2007
"""

import statistics
import timeit
from pathlib import Path

import typer
from common import exported, print_table

import neurodet
from neurodet.data.discover import open_dataset


def frames_a_second(model, files):
    """From files to boxes, one image at a time, as a live demo runs: the median of five passes."""
    passes = timeit.repeat(lambda: [model.detect(file) for file in files], number=1, repeat=5)
    return round(len(files) / statistics.median(passes))


def main(
    weights: list[Path],
    data: Path = typer.Option(),  # noqa: B008
    images: Path | None = None,
    out: Path = Path("runs/yolo-lite-paper"),
    levels: int = 16,
    epochs: int = 0,
) -> None:
    """Conversion sees the training split of DATA, or else of IMAGES."""
    files = [sample.image for sample in open_dataset(data).subset(200).samples]
    rows = []
    for path in weights:
        target = out / f"{path.stem}.pt"
        qcfs = neurodet.convert(path, images or data, target, levels=levels, epochs=epochs)
        rows.append([path.name])
        for model in (neurodet.load(path), exported(qcfs)):
            rows[-1] += [neurodet.evaluate(model, data).map50, frames_a_second(model, files)]
    print_table(["Weights", "Float mAP@.5", "Frames/s", "Spiking mAP@.5", "Frames/s"], rows)


typer.run(main)
