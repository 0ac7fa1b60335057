"""Poll for a condition that another process makes true."""

import time

PROCESS_TIMEOUT = 150  # seconds: enough to compile every kernel on a busy machine


def wait_until(condition):
    """Poll `condition` and return its first truthy result. Fail after `PROCESS_TIMEOUT`."""
    deadline = time.monotonic() + PROCESS_TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"`condition` is still false after {PROCESS_TIMEOUT} s."
        time.sleep(0.02)
    return result
