import signal

import pytest

from glyphline.core import interrupts


def test_the_first_interrupt_waits_and_the_second_does_not():
    seen = []

    def interrupt(times):
        with interrupts.deferred() as waiting:
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)
                seen.append(waiting())

    for times in 1, 2:
        with pytest.raises(KeyboardInterrupt):
            interrupt(times)
    assert seen == [signal.SIGINT] * 2
