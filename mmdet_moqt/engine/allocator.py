"""Keep freed tensors' memory in the process, for the next step to use."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED_BLOCK = 2**28
_GLIBCS_LARGEST_REUSED_BLOCK = 2**25
_MOST_KEPT = 2**31 - 1


def keep_freed_memory() -> None:
    """glibc unmaps every block over 32 MB when it is freed, so each step faults it in anew."""
    if platform.libc_ver()[0] == 'glibc':
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)


def return_freed_memory() -> None:
    """Give back what is kept, and large blocks from now on, where memory is dearer than time."""
    if platform.libc_ver()[0] == 'glibc':
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _GLIBCS_LARGEST_REUSED_BLOCK)
        libc.malloc_trim(0)
