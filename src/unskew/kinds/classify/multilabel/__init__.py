"""Several labels for each image. Each is an ordinary classification task, and all share one opened model."""
