"""Proofs, energy figures, pictures and reports about an exported network."""
