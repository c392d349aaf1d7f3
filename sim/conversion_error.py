"""The QCFS claim, in Brian2: at a shift of 1/2, the mean conversion error is zero for any T and L.

Inputs are spread evenly from 0 to λ = 1. The error is an integrate-and-fire neuron's firing rate,
started at half its threshold, minus the QCFS activation.
"""

import brian2 as b2
import numpy as np
from common import print_table

STEPS, LEVELS = (1, 2, 3, 4, 8, 32), (1, 2, 4, 8, 16)
INPUTS = (np.arange(1920) + 0.5) / 1920


def firing_rates():
    """For each T, each input's spikes in the first T steps, over T."""
    b2.prefs.codegen.target = "numpy"
    neurons = b2.NeuronGroup(len(INPUTS), "v : 1\nz : 1", threshold="v >= 1", reset="v -= 1")
    neurons.v, neurons.z = 0.5, INPUTS
    neurons.run_regularly("v += z")
    spikes = b2.SpikeMonitor(neurons)
    b2.Network(neurons, spikes).run(max(STEPS) * b2.defaultclock.dt)
    step = np.round(spikes.t / b2.defaultclock.dt)
    return {t: np.bincount(spikes.i[step < t], minlength=len(INPUTS)) / t for t in STEPS}


def mean_errors(shift):
    rates = firing_rates()
    return {
        n: [np.mean(rate - np.floor(INPUTS * n + shift).clip(0, n) / n) for rate in rates.values()]
        for n in LEVELS
    }


if __name__ == "__main__":
    for shift in (0.5, 0.0):
        rows = [[f"L={levels}", *errors] for levels, errors in mean_errors(shift).items()]
        print_table([f"Shift {shift}", *(f"T={t}" for t in STEPS)], rows)
