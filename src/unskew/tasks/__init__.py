"""What the task files of all kinds share, and how one is read."""
