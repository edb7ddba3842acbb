"""Made-up models whose truth is known, for measuring how often a verdict or an interval is wrong."""
