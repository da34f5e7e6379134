"""From files to results. `isowatch analyze` and the node's workers run this same code."""
