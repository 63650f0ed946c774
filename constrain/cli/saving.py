"""Write a file so that neither a crash nor a full disk leaves half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from constrain.errors import InvalidError


def replace_file(name: str, data: bytes) -> None:
    """The new file is whole before it takes the place of the old."""
    path = Path(os.path.realpath(name))
    spare = path.with_name(f".constrain-{os.getpid()}")
    with writing(name):
        try:
            with spare.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file)
            if path.exists():
                shutil.copymode(path, spare)
            spare.replace(path)
        finally:
            spare.unlink(missing_ok=True)


@contextmanager
def writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Put that right, and run the same command again"
        raise InvalidError(name, f"cannot write the file ({error.strerror})", remedy) from None
