"""A folder with a PSF for each picture: `a/b.png` takes `a/b_psf.*`, or else `a/b.*`."""

import functools
from collections import defaultdict
from pathlib import Path

from bpnp_cuda.psf.files import SUFFIXES


class PsfFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._names_by_stem = functools.lru_cache(maxsize=16)(self._list)

    @staticmethod
    def _list(folder: Path) -> dict[str, list[str]]:
        names = defaultdict(list)
        for file in folder.iterdir() if folder.is_dir() else ():
            if file.suffix.lower() in SUFFIXES:
                names[file.stem].append(file.name)
        return names

    def holds(self, file: Path) -> bool:
        """Whether a file among the pictures is one of their PSFs."""
        return file.stem.endswith("_psf") and file.is_relative_to(self.path)

    def find(self, source: str, relative: str) -> Path:
        picture = self.path / relative
        for stem in (f"{picture.stem}_psf", picture.name, picture.stem):
            files = [picture.with_name(name) for name in self._names_by_stem(picture.parent).get(stem, ())]
            files = [file for file in files if not file.samefile(source)]
            if picture in files:
                return picture
            if len(files) == 1:
                return files[0]
            if files:
                raise ValueError(f"its PSF could be {files[0].name} or {files[1].name}; keep one in {picture.parent}")
        raise ValueError(f"it has no PSF; put {picture.stem}.* or {picture.stem}_psf.* in {picture.parent}")
