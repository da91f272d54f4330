from tests.files.conftest import said, write

__all__ = ["said", "write"]
