"""One module for each subcommand, which it exports as `command`.

They import the library inside their functions, so that `isowatch --help` loads none of it.
"""
