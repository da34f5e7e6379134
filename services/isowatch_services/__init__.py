"""The isowatch node: its services and the command line that starts them."""
