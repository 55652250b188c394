"""Writing files without ever leaving half of one, or half of a set, or replacing a log."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from bayes_irl._util.errors import InputError

# Within `together`: what cleans up after the drafts, and each target's finished draft.
_OPEN: ContextVar[tuple[ExitStack, dict[Path, Path]] | None] = ContextVar("drafts", default=None)
_HEAD_BYTES = 1 << 16
_OWNER_ALONE = 0o600


class FileKind(NamedTuple):
    """A kind of file that this library writes. `head` is a pattern for its first bytes."""

    name: str
    head: bytes


def checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Give the path of a file, not {path!r:.80}.")
    return Path(os.path.expanduser(path))


def refuse_other_kinds(path: Any, kind: FileKind) -> None:
    """A file that does not begin as this kind does may be the user's log, whatever its name."""
    target = checked_path(path)
    with _writing(path):
        if not target.is_file():
            return
        with target.open("rb") as old:
            head = old.read(_HEAD_BYTES)
    if head and not re.match(kind.head, head, re.DOTALL):
        raise InputError(
            f"{path} already exists and is not {kind.name}: it may be a log, which would be lost. "
            "Write elsewhere, or delete it first."
        )


@contextmanager
def replacing(path: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once the block has finished.

    It keeps an old file's permissions. A new file that is `private` is its owner's alone.
    """
    target = checked_path(path).resolve()
    with together() as (cleanup, drafts), _writing(path):
        if target.exists() and not target.is_file():
            raise OSError("it is a folder or a device")
        folder = cleanup.enter_context(TemporaryDirectory(prefix=".draft-", dir=target.parent))
        draft = Path(folder) / f"new{target.suffix}"
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())  # some disks say only now that they are full
        if target.exists():
            shutil.copymode(target, draft)
        elif private:
            draft.chmod(_OWNER_ALONE)
        drafts[target] = draft


@contextmanager
def together() -> Iterator[tuple[ExitStack, dict[Path, Path]]]:
    """The files that `replacing` writes in this block all take their places, or none does."""
    if outer := _OPEN.get():
        yield outer
        return
    drafts: dict[Path, Path] = {}
    with ExitStack() as cleanup:
        cleanup.callback(_OPEN.reset, _OPEN.set((cleanup, drafts)))
        yield cleanup, drafts
        cleanup.callback(_put_back, drafts)
        _move_in(drafts)


def discard_drafts() -> None:
    """Undo an open `together`, for a process that is about to exit without unwinding."""
    if opened := _OPEN.get():
        opened[0].close()


def _move_in(drafts: dict[Path, Path]) -> None:
    """Old files are set aside until the last draft is in place."""
    for number, (target, draft) in enumerate(drafts.items(), 1):
        with _writing(target):
            if number < len(drafts) and target.exists():
                target.replace(draft.with_name("old"))
            draft.replace(target)


def _put_back(drafts: dict[Path, Path]) -> None:
    if not any(draft.exists() for draft in drafts.values()):
        return
    for target, draft in drafts.items():
        if draft.with_name("old").exists():
            draft.with_name("old").replace(target)
        elif not draft.exists():
            target.unlink()


@contextmanager
def _writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. Choose another place."
        ) from error
