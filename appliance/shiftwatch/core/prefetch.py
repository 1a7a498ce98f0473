"""Runs one stage of a file's analysis in parallel with the next."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

CHUNK_SIZE, PREFETCH_CHUNK_COUNT = 3, 2


def prefetch_items[Item](items: Iterable[Item]) -> Generator[Item]:
    """Yields `items`, which are produced on another thread. Closing it joins that thread."""
    source = iter(items)
    with ThreadPoolExecutor(1) as executor:
        chunks = deque(
            executor.submit(list, islice(source, CHUNK_SIZE)) for _ in range(PREFETCH_CHUNK_COUNT)
        )
        while chunk := chunks.popleft().result():
            chunks.append(executor.submit(list, islice(source, CHUNK_SIZE)))
            yield from chunk
