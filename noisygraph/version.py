"""The version of the library, which saved files name too."""

__version__ = "0.3.0"
