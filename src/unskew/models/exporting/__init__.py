"""Writing a model's parts in forms that other libraries run."""
