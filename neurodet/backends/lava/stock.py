"""A file's `/layer` part as stock lava-dl blocks, wired up where NetX's own loader cannot."""

from typing import Any

import numpy as np
from lava.lib.dl.netx.hdf5 import Network
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg
from lava.proc.conv.process import Conv

from neurodet.backends.lava.processes.conv import FastConvModel
from neurodet.backends.lava.processes.stage import Stage
from neurodet.backends.lava.specs import StockSpec
from neurodet.backends.lava.worker import Pipes
from neurodet.detection.options import Loihi
from neurodet.targets.netx.layers import StockLayer

GRADED_BITS = 16


def stock_graph(spec: StockSpec, pipes: Pipes) -> tuple[Stage, Any]:
    layers, chip = spec.layers, isinstance(spec.choice, Loihi)

    def feed(_: dict[str, Any], outputs: dict[str, Any]) -> None:
        outputs["frame"].send(pipes.frames.recv().transpose(1, 0, 2))

    def collect(inputs: dict[str, Any], _: dict[str, Any]) -> None:
        pipes.results.send({n: _read(layers[spec.taps[n]], p.recv()) for n, p in inputs.items()})

    taps = {name: (layers[i].shape[::-1], np.int32) for name, i in spec.taps.items()}
    source = Stage("source", {}, {"frame": (layers[0].shape[::-1], np.int32)}, feed)
    sink = Stage("sink", taps, {}, collect)
    models: dict[Any, type] = {stage: stage.make_model(lockstep=True) for stage in (source, sink)}

    entry = source.outputs["frame"]
    blocks, ports = wire(layers, _onto_chip(entry) if chip else entry)
    for name, index in spec.taps.items():
        (_off_chip(blocks[index]) if chip else ports[index]).connect(sink.inputs[name])
    if isinstance(spec.choice, Loihi):
        return source, Loihi2HwCfg(exception_proc_model_map=models)
    models |= {} if spec.choice.stock_conv else {Conv: FastConvModel}
    return source, Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=models)


def wire(layers: list[StockLayer], entry: Any) -> tuple[dict[int, Any], dict[int, Any]]:
    """The block and the output port of each layer that has one, by the layer's number."""
    blocks, ports = {}, {0: entry}
    for i, layer in enumerate(layers):
        if layer.role == "unpool":
            channels, height, width = layer.shape
            copies = ports[layer.sources[0]].reshape((width // 2, height // 2, channels, 2, 2))
            ports[i] = copies.transpose((0, 3, 1, 4, 2)).reshape((width, height, channels))
        elif layer.has_neurons:
            source = layers[layer.sources[0]]
            parts = source.sources if source.role == "concat" else layer.sources
            blocks[i] = _block(layer, [(layers[part], ports[part]) for part in parts])
            ports[i] = blocks[i].neuron.s_out
    return blocks, ports


def _block(layer: StockLayer, inputs: list[tuple[StockLayer, Any]]) -> Any:
    """Lava cannot concatenate ports, so each part of a concat gets its own synapses."""
    fields, block = layer.fields(), None
    ends = np.cumsum([source.shape[0] for source, _ in inputs])
    weights = np.split(fields["weight"].astype(np.int32), ends[:-1], 1)
    for (source, port), weight in zip(inputs, weights, strict=True):
        shape, bits = source.shape[::-1], 0 if source.role == "compare" else GRADED_BITS
        if block is None:
            block, _ = Network.create_conv(fields | {"weight": weight}, shape, bits)
            port.connect(block.inp)
            continue
        flipped = weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1)
        geometry = {"stride": layer.stride, "padding": layer.padding}
        synapse = Conv(weight=flipped, input_shape=shape, num_message_bits=bits, **geometry)
        port.connect(synapse.s_in)
        synapse.a_out.connect(block.neuron.a_in)
    return block


def _read(layer: StockLayer, values: np.ndarray) -> np.ndarray:
    """A port's (W, H, C) values as the node's [h, w, channels] sums or counts."""
    values = values.transpose(1, 0, 2)
    if layer.role == "total":
        return values
    counts = sum(values[..., k :: layer.copies] for k in range(layer.copies))
    return np.asarray(counts, np.uint8)


def _onto_chip(port: Any) -> Any:
    from lava.proc import embedded_io

    adapter = embedded_io.spike.PyToN3ConvAdapter(shape=port.shape, num_message_bits=GRADED_BITS)
    port.connect(adapter.inp)
    return adapter.out


def _off_chip(block: Any) -> Any:
    from lava.proc import embedded_io

    reader = embedded_io.state.ReadConv(shape=block.shape)
    reader.connect_var(block.neuron.sigma)
    return reader.out
