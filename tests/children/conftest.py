import pytest
from support.jail import SEARCH_PATH, Jail


@pytest.fixture(autouse=True)
def programs_on_path(pipe):
    pipe.env["PATH"] += f":{SEARCH_PATH}"


@pytest.fixture
def jail(pipe):
    jail = Jail(pipe)
    yield jail
    jail.close()
