"""Synthetic pictures that look like X-ray scans of bags. They are drawn, not simulated."""

from pathlib import Path

import cv2
import numpy as np
import yaml

from neurodet.files import Kind, Output, claim

SIDE = 320
# How strongly each material absorbs red, green and blue: scanners tint organic matter orange,
# light alloys green and steel blue.
ORGANIC, ALLOY, STEEL = np.array([[0.08, 0.38, 0.95], [0.85, 0.25, 0.75], [1.5, 0.95, 0.3]])
OUTLINES = {
    "knife": [
        (-50, -5),
        (-12, -5),
        (-12, -9),
        (-8, -9),
        (-8, -6),
        (34, -6),
        (52, -3),
        (30, 6),
        (-8, 8),
        (-12, 5),
        (-50, 6),
    ],
    "pistol": [
        (-38, -24),
        (42, -24),
        (42, -11),
        (4, -11),
        (2, 3),
        (-14, 4),
        (-19, 30),
        (-41, 28),
        (-33, -9),
    ],
    "wrench": [
        (-50, -5),
        (24, -5),
        (32, -15),
        (50, -13),
        (38, -5),
        (38, 5),
        (50, 13),
        (32, 15),
        (24, 5),
        (-50, 5),
    ],
    "hammer": [(-50, -4), (32, -4), (32, -24), (46, -24), (46, 10), (36, 28), (32, 4), (-50, 4)],
}


def scan(seed: int) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """An RGB picture, and each threat's class and outline in pixels."""
    rng, depth = np.random.default_rng(seed), np.zeros((SIDE, SIDE, 3), np.float32)

    def lay(outline: np.ndarray, absorption: np.ndarray, line: int = 0) -> None:
        mask, points = np.zeros((SIDE, SIDE), np.uint8), [outline.round().astype(np.int32)]
        cv2.polylines(mask, points, True, 1, line) if line else cv2.fillPoly(mask, points, 1)
        depth[mask > 0] += absorption

    def placed(outline: np.ndarray, reach: float, turn: float = np.pi) -> np.ndarray:
        cos, sin = np.cos(angle := rng.uniform(-turn, turn)), np.sin(angle)
        return outline @ [[cos, sin], [-sin, cos]] + SIDE / 2 + rng.uniform(-reach, reach, 2)

    def rounded(size: np.ndarray, squareness: float) -> np.ndarray:
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, 48)).view(float).reshape(-1, 2)
        return np.sign(circle) * np.abs(circle) ** (1 / squareness) * size

    bag = placed(rounded(rng.uniform(120, 148, 2), 4), 6, 0.15)
    lay(bag, 0.22 * ORGANIC)
    lay(bag, 0.5 * ALLOY, line=2)
    for _ in range(rng.integers(8, 16)):
        material = (ORGANIC, ORGANIC, ORGANIC, ALLOY, 0.6 * STEEL)[rng.integers(5)]
        size = rng.uniform(6, 45 if material is ORGANIC else 22, 2)
        shape = placed(rounded(size, rng.uniform(1, 5)), 90)
        lay(shape, material * rng.uniform(0.15, 0.7), line=2 * (rng.random() < 0.2))
    threats: list[tuple[int, np.ndarray]] = []
    for category in rng.integers(len(OUTLINES), size=rng.integers(1, 4)):
        shape = (
            np.array(list(OUTLINES.values())[category])
            * rng.uniform(0.75, 1.2)
            * (1, rng.choice([-1, 1]))
        )
        outline = placed(shape, 80)
        if all(np.linalg.norm(outline.mean(0) - other.mean(0)) > 70 for _, other in threats):
            lay(outline, STEEL * rng.uniform(0.7, 1.3))
            threats.append((int(category), outline))
    picture = 252 * np.exp(-cv2.GaussianBlur(depth, (0, 0), 1.0)) + rng.normal(
        0, 2.5, (SIDE, SIDE, 1)
    )
    return picture.clip(0, 255).astype(np.uint8), threats


def write_scans(folder: Path, train: int = 0, val: int = 48) -> Path:
    """Write a YOLO data set, whose splits share no seed, and return its `data.yaml`."""
    outputs = scan_outputs(Path(folder), train, val)
    claim(outputs)
    for output, content in outputs.items():
        output.write(content)
    return Path(folder, "data.yaml")


def scan_outputs(
    folder: Path, train: int = 0, val: int = 48, force: bool = False
) -> dict[Output, bytes]:
    """The data set's files with their content. Each may replace only its equal."""
    splits = {"train": range(10**6, 10**6 + train), "val": range(val)}
    config = {split: f"{split}/images" for split, seeds in splits.items() if seeds}
    files = {"data.yaml": yaml.safe_dump({**config, "names": list(OUTLINES)}).encode()}
    for split, seeds in splits.items():
        for seed in seeds:
            picture, threats = scan(seed)
            image = cv2.imencode(".png", picture[..., ::-1])[1]
            rows = [
                " ".join([str(k), *(f"{v:.4f}" for v in outline.ravel() / SIDE)])
                for k, outline in threats
            ]
            files[f"{split}/images/synthetic-{seed:03}.png"] = image.tobytes()
            files[f"{split}/labels/synthetic-{seed:03}.txt"] = "\n".join(rows).encode()
    return {
        Output(
            folder / name, Kind("one of the synthetic scans' files", (content,), whole=True), force
        ): content
        for name, content in files.items()
    }
