"""The kinds of task, one folder each. No kind imports another."""
