"""Writing files without ever leaving half of one, or half of a set."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from bayes_irl._util.errors import InputError

# Within `together`: what holds the drafts' folders, and each target's finished draft.
_OPEN: ContextVar[tuple[ExitStack, dict[Path, Path]] | None] = ContextVar("drafts", default=None)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once the block has finished."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Give the path of a file to write, not {path!r}.")
    target = Path(path).expanduser().resolve()
    with together() as (folders, drafts), _writing(path):
        if target.exists() and not target.is_file():
            raise OSError("it is a folder or a device")
        folder = folders.enter_context(TemporaryDirectory(prefix=".draft-", dir=target.parent))
        draft = Path(folder) / f"new{target.suffix}"
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())  # some disks say only now that they are full
        drafts[target] = draft


@contextmanager
def together() -> Iterator[tuple[ExitStack, dict[Path, Path]]]:
    """The files that `replacing` writes in this block all take their places, or none does."""
    if outer := _OPEN.get():
        yield outer
        return
    drafts: dict[Path, Path] = {}
    with ExitStack() as folders:
        folders.callback(_OPEN.reset, _OPEN.set((folders, drafts)))
        yield folders, drafts
        _move_in(drafts)


def _move_in(drafts: dict[Path, Path]) -> None:
    """Old files are set aside until the last draft is in place, and put back if it never is."""
    last = next(reversed(drafts.values()), None)
    try:
        for target, draft in drafts.items():
            with _writing(target):
                if draft != last and target.exists():
                    target.replace(draft.with_name("old"))
                draft.replace(target)
    finally:
        for target, draft in drafts.items() if last and last.exists() else ():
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
