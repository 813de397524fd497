"""The bundle: a model as one folder of Params, assets and weights, which holds no code."""

import contextlib
import hashlib
import json
import tempfile
from pathlib import Path

import safetensors.numpy

from asrkit._base import file_io
from asrkit._base.errors import RunError, UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._base.pipes import rereadable
from asrkit._base.resources import require_disk
from asrkit._base.versions import require_known_version
from asrkit._store.logdir import read_assets, read_params
from asrkit._store.model import Model
from asrkit._store.restoring import value_of
from asrkit._store.source import Source, Weights
from asrkit._store.tensor_files import list_tensors
from asrkit.core import Assets, RunParams
from asrkit.hyperparams._tree import keys_with_role

VERSION = 1
MANIFEST, _WEIGHTS = "bundle.json", "weights.safetensors"


def write(folder: Path, p: RunParams, assets: Assets, model: Model) -> None:
    """Writes a bundle, with a copy of any file that the Params name, such as a language model."""
    p, files = p.Copy(), {f"assets/{name}": content for name, content in assets.items()}
    for key in keys_with_role(p, "file"):
        if path := p.Get(key):
            p.Set(**{key: (name := f"{_folder_for(key)}/{as_path(path).name}")})
            files[name] = rereadable(as_path(path)).read_bytes()
    _write_weights(folder / _WEIGHTS, model)
    manifest = {"version": VERSION, "weights_sha256": _sha256(folder / _WEIGHTS)}
    files |= {"params.txt": p.ToText().encode(), MANIFEST: json.dumps(manifest, indent=1).encode()}
    for name, content in files.items():
        with file_io.writing(folder / name) as file:
            file.write(content)


def _write_weights(file: Path, model: Model) -> None:
    values = {name: value_of(each) for name, each in model.weights.items()}
    size = sum(each.nbytes for each in values.values())
    file.parent.mkdir(parents=True, exist_ok=True)
    require_disk(file.parent.parent, size, "the bundle", "Make room, or choose another --out.")
    try:
        safetensors.numpy.save_file(values, file)
    except safetensors.SafetensorError as error:
        raise RunError(f"cannot write the bundle's weights: {error}") from None
    file.chmod(file.parent.stat().st_mode & 0o666)  # The library lets only the owner read it.


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _folder_for(key: str) -> str:
    return key.removeprefix("task.")


class Bundle(Source):
    """A bundle on disk. Its weights are checked against their digest when they are read."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder, self.name = folder, str(folder)
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            require_known_version(manifest["version"], VERSION, f"the bundle {folder}")
            self._digest = manifest["weights_sha256"]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{folder / MANIFEST} is damaged") from None

    def params(self) -> RunParams:
        p = read_params(self._folder / "params.txt", for_inference=True)
        for key in keys_with_role(p, "file"):
            if name := p.Get(key):
                p.Set(**{key: str(self._folder / _folder_for(key) / Path(name).name)})
        return p

    def assets(self) -> Assets:
        return read_assets(self._folder / "assets")

    def weights(self) -> Weights:
        file = self._folder / _WEIGHTS
        with contextlib.ExitStack() as stack:
            if isinstance(file, Path):
                local = file
            else:
                local = Path(stack.enter_context(tempfile.TemporaryDirectory()), _WEIGHTS)
                if file.exists():
                    file.download(local)
            if not local.is_file() or _sha256(local) != self._digest:
                raise UserError(f"{file} is missing or damaged. Copy or export the bundle again.")
            try:
                tensors = list_tensors(local)
            except safetensors.SafetensorError as error:
                raise UserError(f"{file} is damaged ({error})") from None
            yield from ((name, each.mapped()) for name, each in tensors.items())
