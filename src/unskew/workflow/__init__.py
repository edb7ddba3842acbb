"""What every kind of task does alike: holding images out, fitting, testing and deciding."""
