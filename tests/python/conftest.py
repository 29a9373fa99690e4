import pytest


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """One library with all the entry points of programs.py."""
    import ingot
    import programs

    path = tmp_path_factory.mktemp("library") / "programs.so"
    ingot.compile(programs.entry_points(), path)
    return path
