"""Reloads the model file when it changes, whoever writes it and however.

It polls `stat`, since inotify follows the inode and so misses renames, symlink swaps and remote writes.
"""

import math
import time

from mailfilter.classifier import model_file
from mailfilter.classifier.model import Model
from mailfilter.core.config import Config
from mailfilter.core.errors import ModelError

_RETRY_INTERVAL_SECONDS = 2.0


class ModelWatcher:
    def __init__(self, config: Config, previous: ModelWatcher | None = None) -> None:
        """After a reload of the configuration, the model of `previous` serves until the file loads."""
        self._path, self._settings = config.model_file, config.classifier
        self._attempted_signature: tuple[int, ...] | None = None
        self._retry_time = math.inf
        self.model: Model | None = None
        self.is_from_file = False
        if previous and previous.is_from_file:
            self.model, self.is_from_file = previous.model, True
            self._attempted_signature = previous._attempted_signature if previous._path == self._path else ()
            self._retry_time = previous._retry_time

    @property
    def is_failing(self) -> bool:
        return self._retry_time != math.inf

    def is_reload_due(self) -> bool:
        """A failed load is retried, since its cause may be transient, such as a lack of descriptors or memory."""
        return self._read_signature() != self._attempted_signature or time.monotonic() >= self._retry_time

    def reload_model(self) -> bool:
        """Whether the file loaded; if not, the old model stays. The first failure on a file raises ModelError."""
        signature = self._read_signature()
        is_retry, self._attempted_signature = signature == self._attempted_signature, signature
        try:
            self.model = model_file.load_model(self._path)
        except (ModelError, OSError, MemoryError) as error:
            self._retry_time = time.monotonic() + _RETRY_INTERVAL_SECONDS
            if is_retry:
                return False
            raise ModelError(str(error) or "out of memory") from None
        self.is_from_file, self._retry_time = True, math.inf
        return True

    def load_fallback_model(self) -> None:
        if not self.is_from_file:
            self.model = model_file.load_initial_model(self._settings)

    def _read_signature(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            return (error.errno or 0,)
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
