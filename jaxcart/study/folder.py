"""A study on disk: ``study.json`` with its settings, and one ``.npz`` file for each chunk."""

import io
import json
import os
import uuid
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxcart.study.experiment import Scores
from jaxcart.study.result import Chunk, Study

FORMAT_VERSION = 1
_MANIFEST = "study.json"


def claim(folder: Path, description: dict[str, Any]) -> None:
    """Make ``folder`` this study's, or check that it already is."""
    description = json.loads(json.dumps(description))
    if not (folder / _MANIFEST).exists():
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.glob("chunk-*.npz")):
            raise ValueError(f"{folder} holds results but no {_MANIFEST}. Use another folder.")
        text = json.dumps({"format_version": FORMAT_VERSION} | description, indent=1)
        _write_whole(folder / _MANIFEST, text.encode())
    stored = _read_manifest(folder)
    if differing := [name for name, value in description.items() if stored[name] != value]:
        raise ValueError(
            f"{folder} holds another study: it differs in {', '.join(differing)}. Use another "
            f"folder, or the arguments in its {_MANIFEST}. load_study(folder) reads it as it is."
        )


def write_chunk(folder: Path, setting: int, chunk: Chunk) -> None:
    indices, scores = chunk
    contents = io.BytesIO()
    np.savez(contents, indices=indices, **scores._asdict())
    name = f"chunk-{setting}-{indices[0]}-{len(indices)}.npz"
    _write_whole(folder / name, contents.getvalue())


def read_chunks(folder: Path, setting: int) -> list[Chunk]:
    """A damaged file counts as missing, so a resumed study runs its replicates again."""
    chunks = []
    for path in sorted(folder.glob(f"chunk-{setting}-*.npz")):
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                indices = stored["indices"]
                arrays = {"checksum": np.full(len(indices), np.nan), **stored}
                chunks.append((indices, Scores(*(arrays[name] for name in Scores._fields))))
        except zipfile.BadZipFile, EOFError, KeyError, ValueError:
            warnings.warn(f"{path} is damaged, and was left out. You may delete it.", stacklevel=3)
    return chunks


def load_study(folder: str | os.PathLike[str]) -> Study:
    """All that a study has stored in ``folder`` so far. Nothing is computed."""
    manifest = _read_manifest(Path(folder))
    chunks = [read_chunks(Path(folder), setting) for setting in range(len(manifest["settings"]))]
    if not any(chunks):
        raise ValueError(f"{folder} holds no finished replicates yet.")
    return Study(manifest["settings"], manifest["bands"], chunks)


def _read_manifest(folder: Path) -> dict[str, Any]:
    manifest = json.loads((folder / _MANIFEST).read_text(encoding="utf-8"))
    if manifest.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{folder} is in format {manifest.get('format_version')}, and this jaxcart reads "
            f"format {FORMAT_VERSION}. Upgrade jaxcart."
        )
    return manifest


def _write_whole(path: Path, contents: bytes) -> None:
    """After a kill or a power cut, the file is either complete or absent."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with partial.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
