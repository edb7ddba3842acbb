"""Causal mediation analysis over any model's circuit. Nothing here knows an architecture."""
