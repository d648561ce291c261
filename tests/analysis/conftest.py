from contextlib import closing

import pytest

from pipe_lang.analysis import check as check_source
from pipe_lang.api.inspector import Inspector
from pipe_lang.core.state import Options


@pytest.fixture
def check(pipe):
    """Check source in this process, as the script `main.pipe` in the test's folder."""

    def checked(source, *profiles, filename="main.pipe", cwd=pipe.folder):
        with closing(Inspector(Options(cwd=str(cwd), environ=pipe.env))) as inspector:
            loaded = inspector.profiles(profiles)
            return check_source(source, filename, profiles=loaded, inspector=inspector)

    return checked
