"""Choosing validation images from data that has none.

Files with neighbouring names mostly show the same bag or scene, so whole runs of names are held
out, cut where the names differ most. The choice depends on the data alone, never on a seed.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from neurodet.data.dataset import Sample

SHARE = 0.1
IMAGES_A_RUN, MOST_RUNS = 200, 10

Words = list[tuple[str, int]]


def held_out(samples: Sequence[Sample]) -> list[Sample]:
    """About a tenth of at least two samples.

    Every class stays in training. Then the cuts should be the cleanest, then the common classes
    should all be validated on, and then the runs should be few.
    """
    ordered = sorted(samples, key=lambda sample: (_words(sample), sample.image))
    total, classes = len(ordered), _classes(ordered)
    common = {category for category, images in classes.items() if images >= 1 / SHARE}
    likeness = [_likeness(a, b) for a, b in pairwise(map(_words, ordered))]
    fewest = min(max(1, total // IMAGES_A_RUN), MOST_RUNS)
    counts = [fewest] + [n for n in (2 * fewest, 4 * fewest, len(common)) if 0 < n <= SHARE * total]

    choices = []
    for closest in sorted(set(likeness)):
        cuts = [0, *(i for i, like in enumerate(likeness, 1) if like <= closest), total]
        for count in counts:
            chosen = _runs(ordered, cuts, count)
            held = _classes(chosen)
            small = len(chosen) <= max(2 * SHARE * total, min(total / 2, 24))
            trainable = all(images < classes[category] for category, images in held.items())
            choices.append(((small, trainable, -closest, len(common & held.keys())), chosen))
    return max(choices, key=lambda choice: choice[0])[1]


def _runs(ordered: list[Sample], cuts: list[int], count: int) -> list[Sample]:
    """That many evenly spread runs, each from one cut to another."""
    total, chosen = len(ordered), set[int]()
    length = max(1, round(SHARE * total / count))
    # They start among the images with objects, which some data sets keep apart from the others.
    useful = [i for i, sample in enumerate(ordered) if sample.labels] or list(range(total))
    for run in range(count):
        start = cuts[bisect_right(cuts, useful[int((run + 0.5) * len(useful) / count)]) - 1]
        chosen.update(range(start, cuts[bisect_left(cuts, min(start + length, total))]))
    return [ordered[i] for i in sorted(chosen)]


def _words(sample: Sample) -> Words:
    """A path as its words and numbers, so that 9 comes before 10."""
    pieces = re.findall(r"(\d+)|([^\W\d_]+)", str(sample.image.with_suffix("")))
    return [(word, int(number or 0)) for number, word in pieces]


def _likeness(first: Words, second: Words) -> float:
    """How many words two names share at their start, and a half if a count then goes on."""
    shared = len(os.path.commonprefix([first, second]))  # type: ignore[arg-type]
    following = zip(first[shared : shared + 1], second[shared : shared + 1], strict=False)
    return shared + 0.5 * any(b == ("", a[1] + 1) and not a[0] for a, b in following)


def _classes(samples: Sequence[Sample]) -> Counter[int]:
    """How many images show each class."""
    return Counter(k for sample in samples for k in {label.category for label in sample.labels})
