"""Running on Lava. The runtime lives in a worker process, so that it cannot hang or leak."""
