"""Whether other engines give the same results. Nothing here is timed."""
