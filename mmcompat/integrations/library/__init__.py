"""What the libraries have in common. Nothing here imports one."""

from mmcompat.integrations.library import toolchain  # noqa: F401
