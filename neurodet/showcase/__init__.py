"""The demo: a small bundled detector, and the synthetic scans that it was trained on."""
