import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """Public files that are not part of the project."""
    if not (folder := os.environ.get("DNORM_TEST_DATA")):
        pytest.skip("DNORM_TEST_DATA does not name the folder of public test data")
    return Path(folder)
