"""Made-up frames that drive a network's layers to spike."""

import numpy as np

from neurodet.backends.model import SpikingModel
from neurodet.detection.patterns import patterns


def stimuli(model: SpikingModel) -> list[np.ndarray]:
    """The two frames that excite the most, and more if some layer answers only to them."""
    frames, layers = list(patterns(model.blueprint)), tuple(model.network.neurons)
    results = model.outputs(frames, probes=layers, trains=False)
    activity = np.array([[np.abs(outputs[name]).mean() for name in layers] for outputs in results])
    chosen = list(np.argsort(-np.log(activity + 1e-6).sum(1))[:2])
    for layer in activity.T:
        if layer.any() and not layer[chosen].any():
            chosen.append(layer.argmax())
    return [frames[i] for i in chosen]
