import pytest
from hypothesis import HealthCheck, settings

from tests.support import hazy, write

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def hazy_file(tmp_path):
    return write(tmp_path / "hazy.tif", hazy())
