"""What the libraries have in common. Nothing here imports one."""

from mmcompat.integrations.library import datasets, toolchain  # noqa: F401
