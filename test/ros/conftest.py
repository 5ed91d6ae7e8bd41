import pytest


@pytest.fixture
def live():
    """Imported late, so that the other tests run where there is no ROS."""
    import live

    return live
