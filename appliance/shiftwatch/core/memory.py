"""Tunes glibc's allocator, which by default keeps tens of megabytes that nothing uses."""

import ctypes
import gc

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def use_single_arena() -> None:
    """Call it before starting threads, each of which would otherwise get its own heap."""
    _libc.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    _libc.malloc_trim(0)


def freeze_startup_objects() -> None:
    """Frees start-up's garbage, and keeps later collections from scanning what remains."""
    gc.collect()
    release_free_memory()
    gc.freeze()
