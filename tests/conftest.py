import io

import pytest
from hypothesis import HealthCheck, settings
from support.command import Command

pytest.register_assert_rewrite("support.ledger_suite")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def pipe(tmp_path):
    """The real command, in an empty folder."""
    return Command(tmp_path.resolve())


@pytest.fixture
def run(pipe):
    """Run source in this process, which is far quicker, and give the lines that it printed."""
    from pipe_lang.api import Runtime

    def run_source(source, **options):
        stdout = io.BytesIO()
        defaults = {"stdin": io.BytesIO(), "cwd": pipe.folder, "environ": pipe.env}
        with Runtime(stdout=stdout, **defaults | options) as runtime:
            runtime.run(source, filename="main.pipe")
        text = stdout.getvalue().decode(errors="surrogateescape")
        return [line.removesuffix(" ") for line in text.splitlines()]

    return run_source


@pytest.fixture
def new_web():
    """Starts loopback web servers, and stops them after the test."""
    from support.web import Web

    started = []

    def start(**options):
        started.append(Web(**options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def web(new_web):
    return new_web()


@pytest.fixture
def sites(pipe):
    from support.sites import Sites

    sites = Sites(pipe)
    yield sites
    sites.stop()
