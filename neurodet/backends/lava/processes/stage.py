"""A Process with any number of named ports, whose work is a Python function."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyAsyncProcessModel, PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.async_protocol import AsyncProtocol
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

Ports = Mapping[str, tuple[tuple[int, ...], type[np.generic]]]
"""The shape and type of each port."""
Work = Callable[[dict[str, Any], dict[str, Any]], None]
"""Receives from the first ports and sends on the second."""


class Stage(AbstractProcess):
    def __init__(self, name: str, inputs: Ports, outputs: Ports, work: Work) -> None:
        super().__init__(name=name)
        self.inputs = {key: InPort(shape) for key, (shape, _) in inputs.items()}
        self.outputs = {key: OutPort(shape) for key, (shape, _) in outputs.items()}
        self.work, self.port_types = work, {}
        for side, ports, specs, kind in (
            ("in", self.inputs, inputs, PyInPort),
            ("out", self.outputs, outputs, PyOutPort),
        ):
            for key, port in ports.items():
                setattr(self, f"{side}_{key}", port)
                self.port_types[f"{side}_{key}"] = LavaPyType(kind.VEC_DENSE, specs[key][1])

    def make_model(self, lockstep: bool) -> type:
        """In lockstep Lava calls `work` in each of its steps; else it runs as its inputs arrive."""

        def run_spk(model: Any) -> None:
            inputs = {key: getattr(model, f"in_{key}") for key in self.inputs}
            self.work(inputs, {key: getattr(model, f"out_{key}") for key in self.outputs})

        def run_async(model: Any) -> None:
            for _ in range(model.num_steps):
                run_spk(model)

        base = PyLoihiProcessModel if lockstep else PyAsyncProcessModel
        model = type(
            "StageModel", (base,), self.port_types | {"run_spk": run_spk, "run_async": run_async}
        )
        protocol = LoihiProtocol if lockstep else AsyncProtocol
        return implements(Stage, protocol)(requires(CPU)(model))
