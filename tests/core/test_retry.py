from shiftwatch.core.retry import MIN_JITTER_FACTOR, Backoff


def test_delays_double_up_to_the_maximum_and_reset():
    backoff = Backoff(1, 5)
    for expected_s in (1, 2, 4, 5, 5):
        assert MIN_JITTER_FACTOR * expected_s <= backoff.next_delay_s() <= expected_s
    backoff.reset()
    assert backoff.next_delay_s() <= 1


def test_delays_are_jittered():
    assert len({Backoff(1, 1).next_delay_s() for _ in range(10)}) > 1
