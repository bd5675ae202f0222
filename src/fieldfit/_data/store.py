"""Arrays by index, in memory while they are few and in a temporary file after that."""

import tempfile
import weakref

import numpy as np

from fieldfit._core.errors import RunError

_BYTES_IN_MEMORY = 32 * 2**20


class ArrayStore:
    def __init__(self, dtype: type) -> None:
        self._dtype: np.dtype = np.dtype(dtype)
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[int, tuple[int, tuple[int, ...]]] = {}
        self._end = 0

    def __setitem__(self, index: int, array: np.ndarray) -> None:
        """An index that is written again must keep its shape."""
        start, _ = self._places.setdefault(index, (self._end, array.shape))
        try:
            self._file.seek(start)
            self._file.write(array.astype(self._dtype, copy=False).tobytes())
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"Could not write the image cache in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to a larger disk."
            ) from error
        self._end = max(self._end, self._file.tell())

    def __getitem__(self, index: int) -> np.ndarray:
        start, shape = self._places[index]
        array = np.empty(shape, self._dtype)
        self._file.seek(start)
        self._file.readinto(array.data.cast("B"))
        return array

    def shape(self, index: int) -> tuple[int, ...]:
        return self._places[index][1]
