import io
from contextlib import ExitStack

import pytest
from support.provider import MockProvider


class Session:
    """A runtime that lasts for a test. Calling it runs source and gives the last value."""

    def __init__(self, runtime, stdout, stderr):
        self.runtime = runtime
        self._stdout = stdout
        self._stderr = stderr

    def __call__(self, source):
        return self.runtime.run(source, filename="main.pipe")

    def fails(self, source):
        """The error's text, without the script's name and the calls that it left."""
        from pipe_lang.errors import PipeError

        with pytest.raises(PipeError) as caught:
            self(source)
        return caught.value.text.removeprefix("main.pipe: ").partition("\n  in fn(")[0]

    def enter(self, keys, name="cell"):
        self(f'sandbox_profile "{name}" {{{keys}}}\nset_sandbox "{name}"')

    def trail(self, *events):
        entries = self.runtime.audit_log()
        return [(e["event"], e["decision"], e["detail"]) for e in entries if e["event"] in events]

    @property
    def stdout(self):
        return self._stdout.getvalue().decode()

    @property
    def stderr(self):
        return self._stderr.getvalue().decode()


@pytest.fixture
def new_provider():
    with ExitStack() as started:
        yield lambda: started.enter_context(MockProvider())


@pytest.fixture
def provider(new_provider):
    return new_provider()


@pytest.fixture
def new_session(pipe, provider):
    """No name resolves unless the test says so, so that no default can reach a real provider."""
    from pipe_lang.api import Runtime

    with ExitStack() as started:

        def start(env=(), **options):
            streams = {"stdin": io.BytesIO(), "stdout": io.BytesIO(), "stderr": io.BytesIO()}
            options = streams | {"resolver": lambda *_: []} | options
            runtime = Runtime(cwd=pipe.folder, environ=pipe.env | dict(env), **options)
            return Session(started.enter_context(runtime), options["stdout"], options["stderr"])

        yield start


@pytest.fixture
def ai(new_session, provider):
    """A session whose model is the mock, as OpenAI."""
    session = new_session()
    session(provider.setup())
    return session


@pytest.fixture(params=["openai", "anthropic", "deepseek", "azure"])
def any_ai(request, new_session, provider):
    """The same for each dialect."""
    session = new_session()
    session(provider.setup(request.param))
    return session


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("pipe_lang.ai.models.FIRST_BACKOFF_SECONDS", 0.001)
