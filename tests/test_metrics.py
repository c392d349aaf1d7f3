"""Our scores against pycocotools, and against cases small enough to work out by eye."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from neurodet.data.dataset import Dataset, Label, Sample
from neurodet.detection.metrics import score
from neurodet.detection.selection import Boxes

BOX, ELSEWHERE = (0.1, 0.1, 0.4, 0.4), (0.6, 0.6, 0.9, 0.9)


def boxes(*rows):
    rows = np.array(sorted(rows, key=lambda row: -row[1])).reshape(-1, 6)
    return Boxes(rows[:, 2:], rows[:, 1], rows[:, 0].astype(int))


def dataset(*labels):
    return Dataset(("a", "b"), tuple(Sample(Path("x"), tuple(each)) for each in labels))


def coco(annotations, images):
    api = COCO()
    api.dataset = {
        "images": [{"id": i} for i in range(images)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [
            {"id": n, "image_id": i, "category_id": k, "bbox": [*b[:2], *np.subtract(b[2:], b[:2])]}
            | {"area": 1, **more}
            for n, (i, k, b, more) in enumerate(annotations, 1)
        ],
    }
    api.createIndex()
    return api


@given(st.integers(0, 10**6))
def test_scores_equal_pycocotools(seed):
    rng = np.random.default_rng(seed)

    def box():
        corner = rng.uniform(0, 0.5, 2)
        return (*corner, *(corner + rng.uniform(0.2, 0.5, 2)))

    labels = [
        [
            Label(n % 2, box(), (), *(n > 1 and rng.random() < 0.3 for _ in ("difficult", "crowd")))
            for n in range(rng.integers(2, 12))
        ]
        for _ in range(5)
    ]
    rows = [
        [(o.category, round(rng.random(), 1), *(o.box + rng.normal(0, 0.03, 4))) for o in each * 2]
        + [(rng.integers(2), rng.random(), *box()) for _ in range(4)]
        for each in labels
    ]
    ours = score(dataset(*labels), [boxes(*each) for each in rows])

    # COCO has no difficult objects, but it ignores those whose area is out of range.
    truths = [
        (i, o.category, o.box, {"iscrowd": o.crowd, "area": 1 + 99 * o.difficult})
        for i, each in enumerate(labels)
        for o in each
    ]
    guesses = [(i, int(r[0]), r[2:], {"score": r[1]}) for i, each in enumerate(rows) for r in each]
    theirs = COCOeval(coco(truths, 5), coco(guesses, 5), "bbox")
    theirs.params.areaRng = [[0, 10]] * 4
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert (ours.map50_95, ours.map50) == pytest.approx(theirs.stats[:2])

    precisions, recalls = [], []
    for category in (0, 1):
        cells = [e for e in theirs.evalImgs if e["category_id"] == category]
        cells = list({e["image_id"]: e for e in cells}.values())
        kept = [(np.array(e["dtScores"]) >= ours.confidence) & ~e["dtIgnore"][0] for e in cells]
        hits = sum((e["dtMatches"][0][k] > 0).sum() for e, k in zip(cells, kept, strict=True))
        precisions.append(hits / max(1, sum(k.sum() for k in kept)))
        recalls.append(hits / sum((e["gtIgnore"] == 0).sum() for e in cells))
    assert (ours.precision, ours.recall) == pytest.approx((np.mean(precisions), np.mean(recalls)))


def test_a_difficult_object_is_neither_needed_nor_punished():
    data = dataset([Label(0, BOX), Label(0, ELSEWHERE, difficult=True)])
    for found in (boxes((0, 0.5, *BOX)), boxes((0, 0.5, *BOX), (0, 0.9, *ELSEWHERE))):
        result = score(data, [found])
        assert (result.map50, result.precision, result.recall) == pytest.approx((1, 1, 1))


def test_a_better_false_box_halves_precision():
    result = score(dataset([Label(0, BOX)]), [boxes((0, 0.5, *BOX), (0, 0.9, *ELSEWHERE))])
    assert (result.map50, result.precision, result.recall) == pytest.approx((0.5, 0.5, 1))


def test_no_detections_score_zero():
    result = score(dataset([Label(0, BOX)]), [boxes()])
    assert (result.map50, result.f1) == (0, 0)
