import pytest

from tests.integration.providers.support import STAND_INS, adapter_for


@pytest.fixture(params=STAND_INS)
def stand_in(request):
    """Each email provider in turn. A module about one provider overrides this."""
    with STAND_INS[request.param](seed=1) as running:
        yield running


@pytest.fixture
def adapter(stand_in):
    with adapter_for(stand_in) as built:
        yield built
