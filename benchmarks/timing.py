"""Timing of calls. The peers' environment imports this too, so both sides are timed alike."""

import time
from collections.abc import Callable
from functools import partial

Clock = Callable[[], float]
MIN_ROUND_SECONDS = 0.02  # well above the resolution of any clock


def time_call[Result](
    call: Callable[[], Result], clock: Clock = time.perf_counter
) -> tuple[float, Result]:
    """Return the duration of one call in seconds, and its result."""
    start_time = clock()
    result = call()
    return clock() - start_time, result


def measure_best_time(
    call: Callable[[], object], clock: Clock = time.perf_counter, budget: float = 1.0
) -> float:
    """Return the minimum seconds per call, over as many rounds as fit in `budget` seconds.

    There is at least one round. A fast call is repeated until a round lasts `MIN_ROUND_SECONDS`.
    """
    n_calls, total_elapsed, round_times = 1, 0.0, list[float]()
    while not round_times or total_elapsed < budget:
        start_time = clock()
        for _ in range(n_calls):
            call()
        elapsed = clock() - start_time
        total_elapsed += elapsed
        if elapsed < MIN_ROUND_SECONDS:
            n_calls *= 4
        else:
            round_times.append(elapsed / n_calls)
    return min(round_times)


def measure_cpu_time[Result](call: Callable[[], Result]) -> tuple[float, Result]:
    """Return the best CPU seconds of `call` after an untimed warm-up call, and its result."""
    result = call()
    return measure_best_time(call, time.process_time, budget=0.1), result


def time_seeded_runs[Result](
    sampler: Callable[[int], Result], n_seeds: int
) -> list[tuple[float, Result]]:
    """Return the CPU seconds and the result of `sampler` for each seed below `n_seeds`."""
    return [time_call(partial(sampler, seed), time.process_time) for seed in range(n_seeds)]
