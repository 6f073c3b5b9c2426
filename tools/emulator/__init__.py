"""The emulated ARM board behind `tools/board`: Debian's kernels and userland under QEMU.

Kernels and root images are built once and cached. Whatever depends on the checkout or on the
command travels in an initramfs made afresh for each boot. Only the standard library is used.
"""
