import pytest

pytest_plugins = ["opsapi.testing", "pytester"]


@pytest.fixture(autouse=True, scope="session")
def _clean_settings(tmp_path_factory):
    """Keep the tests out of the user's cache, and the user's settings out of them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPSAPI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("OPSAPI_BACKEND", "OPSAPI_THREADS", "OPSAPI_CPU_TARGET"):
            patch.delenv(name, raising=False)
        yield
