"""`.view` on a channels-last map, where only a contiguous one has such a view."""

from __future__ import annotations

import weakref

from torch import Tensor


class CopiedView:
    """A copy that stands in for a view. A write to either side reaches the other before the next op."""

    def __init__(self, source: Tensor, copy: Tensor) -> None:
        self._source, self._copy = source, weakref.ref(copy)
        self._versions = (source._version, copy._version)

    def synchronise(self) -> bool:
        """False once the copy is gone."""
        source, copy = self._source, self._copy()
        if copy is None:
            return False
        if copy._version != self._versions[1]:
            source.copy_(copy.view(source.shape))
        elif source._version != self._versions[0]:
            copy.view(source.shape).copy_(source)
        self._versions = (source._version, copy._version)
        return True
