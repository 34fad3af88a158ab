"""Detects RAM pressure, and returns freed RAM to the operating system."""

import ctypes
import platform

import comfy.memory_management
import comfy.system_memory


def is_ram_low() -> bool:
    """Compares available RAM with the headroom of ComfyUI's RAM-pressure cache, which is 0 under any other cache."""
    return bool(comfy.system_memory.virtual_memory_available() < comfy.memory_management.RAM_CACHE_HEADROOM)


def trim_heap() -> None:
    if platform.libc_ver()[0] == "glibc":  # glibc retains freed memory until malloc_trim
        ctypes.CDLL(None).malloc_trim(0)
