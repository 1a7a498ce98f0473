"""The bounded frame queue."""

from shiftwatch.worker.frame_queue import MAX_BATCH_FRAMES, MAX_QUEUED_FRAMES, FrameQueue


def test_overload_drops_one_contiguous_run_and_keeps_the_end_of_a_connection():
    queue = FrameQueue()
    for item in [None, *range(1, MAX_QUEUED_FRAMES + 3)]:
        queue.put(item)
    assert queue.take_batch() == []
    assert queue.take_batch() == [*range(MAX_QUEUED_FRAMES, MAX_QUEUED_FRAMES + 3)]
    assert not queue.wait_for_items(0)
    assert queue.dropped_count == MAX_QUEUED_FRAMES - 1


def test_a_batch_is_bounded_and_stays_within_one_connection():
    queue = FrameQueue()
    for item in [*range(1, MAX_BATCH_FRAMES + 2), None, 99]:
        queue.put(item)
    batches = [queue.take_batch() for _ in range(4)]
    assert batches == [[*range(1, MAX_BATCH_FRAMES + 1)], [MAX_BATCH_FRAMES + 1], [], [99]]
