"""Intervals and tests, as pure functions of arrays. Nothing here knows a model or a kind of task."""
