"""Running single ONNX nodes on arrays, with ONNX's own reference implementation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


class Runtime:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = list(model.graph.node)
        self.opsets = {opset.domain: opset.version for opset in model.opset_import}

    def run(self, node: onnx.NodeProto, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
        fed, made = (
            [onnx.ValueInfoProto(name=n) for n in names if n] for names in (feeds, node.output)
        )
        graph = onnx.helper.make_graph([node], "one node", fed, made)
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(graph, self.opsets).run(None, feeds)))

    def run_from(self, known: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """These tensors, and all that follow from them."""
        values = dict(known)
        for node in self.nodes:
            if node.output[0] not in values and all(name in values for name in node.input if name):
                outputs = self.run(node, [values.get(name) for name in node.input])
                values.update(zip(filter(None, node.output), outputs, strict=False))
        return values


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}
