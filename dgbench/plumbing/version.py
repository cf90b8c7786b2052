"""The version of dgbench. It stands apart so that no module has to import the package's own index."""

__version__ = "0.2.0"
