import gc
import threading

import pytest

from pipe_lang.collector import COLLECTOR_PAUSED


@pytest.mark.parametrize("was_on", [True, False])
def test_the_collector_stays_off_until_the_last_pause_ends(was_on):
    paused, may_end = threading.Event(), threading.Event()

    def pause_first():
        with COLLECTOR_PAUSED:
            paused.set()
            may_end.wait()

    first = threading.Thread(target=pause_first, daemon=True)
    (gc.enable if was_on else gc.disable)()
    try:
        first.start()
        paused.wait()
        with COLLECTOR_PAUSED:
            may_end.set()
            first.join()
            assert not gc.isenabled()
        assert gc.isenabled() == was_on
    finally:
        gc.enable()
