"""Writes a corpus as TFRecord shards of audio, with an index."""

import io
import itertools
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray
from tqdm import tqdm

from asrkit._base import file_io
from asrkit._base.errors import RunError, UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._base.parallel import in_parallel
from asrkit.corpus import _audio, _extras, _index_file, _native
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._pack_folder import packing_into, shard_name
from asrkit.corpus._protos import Example
from asrkit.corpus._readers.packed import INDEX
from asrkit.corpus._strings import Strings

VERSION = 1
_FLAC_HIGHEST_RATE = 655350

_Encode = Callable[[Clip], bytes]


class Packed(NamedTuple):
    """What `pack` wrote."""

    utterances: int
    shards: int
    size_in_bytes: int


def write_pack(
    corpus: Index,
    folder: str | os.PathLike[str],
    shard_megabytes: float = 256,
    uncompressed: bool = False,
) -> None:
    """Writes any dataset's index as `asrkit pack` does, to a folder that `Corpus` can read."""
    if corpus.weights.any():
        raise UserError("a pack does not keep a Mixture's weights. Pack each of its corpora.")
    pack(corpus, as_path(folder), round(shard_megabytes * 1e6), uncompressed)


def pack(corpus: Index, folder: AnyPath, shard_bytes: int, uncompressed: bool = False) -> Packed:
    """Writes the shards and their index, and returns their sizes.

    Unreadable rows stay in the index, so that a packed Dev set still reports them.
    """
    if corpus.has(Kind.FEATURES).any():
        raise UserError("Lingvo's records hold features and no audio. Train on them as they are.")
    with packing_into(folder, corpus):
        return _write(corpus, folder, shard_bytes, _as_16_bits if uncompressed else _compressed)


def _write(corpus: Index, folder: AnyPath, shard_bytes: int, encode: _Encode) -> Packed:
    rows = corpus.rows_except(corpus.unreadable_rows())
    records = zip(rows, in_parallel(lambda row: _record(corpus, row, encode), rows), strict=True)
    progress = iter(tqdm(records, "Packing", len(rows), leave=False, unit="utt", disable=None))

    names, offsets = [""], np.full(len(corpus), -1, np.int64)
    shards, total = np.zeros(len(corpus), np.int64), 0
    while first := next(progress, None):
        names.append(shard_name(len(names) - 1))
        with file_io.writing(folder / names[-1]) as file:
            size = 0
            for row, record in itertools.chain([first], progress):
                shards[row], offsets[row] = len(names) - 1, size
                size += file.write(record)
                if size >= shard_bytes:
                    break
        total += size

    # Only a row that is in no shard keeps its place in the manifest.
    sources = ("" if shard else each for shard, each in zip(shards, corpus.sources, strict=True))
    columns = {name: Strings.shared(getattr(corpus, name)) for name in ("speakers", "subsets")}
    columns |= {name: Strings.of(getattr(corpus, name)) for name in ("ids", "texts", "problems")}
    columns |= {
        "paths": Strings.of(names).take(shards),
        "wheres": Strings.of(sources),  # The format's name for `sources`.
    }
    numbers = {"num_samples": corpus.num_samples, "sample_rates": corpus.sample_rates}
    tables = {"rows": {**columns, **numbers, "records": offsets}}
    # The index comes last: without it, an unfinished folder is not taken for a corpus.
    _index_file.save(tables | _extras.to_tables(corpus.extra_columns()), "", folder / INDEX)
    return Packed(len(rows), len(names) - 1, total)


def _record(corpus: Index, row: int, encode: _Encode) -> bytes:
    """Returns one utterance as a framed TFRecord of a `tf.train.Example`."""
    clip = Clip.of(corpus, row)
    try:
        audio = encode(clip)
    except (_native.Unreadable, OSError) as cause:
        raise RunError(f"cannot read {clip.path}: {cause}. Run the command again.") from None
    example, texts = Example(), {"id": corpus.ids, "text": corpus.texts, "speaker": corpus.speakers}
    strings = {name: each[row].encode(errors="surrogateescape") for name, each in texts.items()}
    for name, string in (strings | {"audio": audio}).items():
        example.features.feature.add(key=name).value.bytes_list.value.append(string)
    numbers = {"num_samples": clip.num_samples, "sample_rate": clip.sample_rate, "version": VERSION}
    for name, number in numbers.items():
        example.features.feature.add(key=name).value.int64_list.value.append(number)
    data = example.SerializeToString()
    parts = (len(data).to_bytes(8, "little"), data)
    return b"".join(part + _native.masked_crc(part).to_bytes(4, "little") for part in parts)


def _as_16_bits(clip: Clip) -> bytes:
    """Returns a clip as a WAV file, whose samples training can copy without decoding them."""
    file, samples = io.BytesIO(), np.rint(_audio.read(clip) * 2.0**15).clip(-(2**15), 2**15 - 1)
    soundfile.write(file, samples.astype(np.int16), clip.sample_rate, "PCM_16", format="WAV")
    return file.getvalue()


def _compressed(clip: Clip) -> bytes:
    """Returns a clip as the bytes of an audio file. A whole compressed file is kept as it is."""
    if clip.record >= 0 and not clip.kind & Kind.EMBEDDED:  # It is in a pack already.
        return _audio.encoded(clip)
    samples = _audio.read(clip)
    if clip.start < 0 and not clip.kind & Kind.CONTAINER:
        data = _audio.encoded(clip)
        is_compressed = data.startswith((b"fLaC", b"OggS", b"ID3", b"\xff"))
        if is_compressed and (clip.channel < 0 or _audio.measure_clip(clip).channels == 1):
            return data
    return encoded_losslessly(samples, clip.sample_rate)


def encoded_losslessly(samples: NDArray[np.float32], rate: int) -> bytes:
    """Returns FLAC of 16 bits where that is exact, else of 24, or float WAV if FLAC cannot do."""
    file = io.BytesIO()
    if len(samples) == 0 or np.abs(samples).max() > 1 or rate > _FLAC_HIGHEST_RATE:
        soundfile.write(file, samples, rate, "FLOAT", format="WAV")
    else:
        integers = np.minimum(np.rint(samples * 2.0**23), 2**23 - 1).astype(np.int32) << 8
        subtype = "PCM_24" if (integers & 0xFFFF).any() else "PCM_16"
        soundfile.write(file, integers, rate, subtype, format="FLAC")
    return file.getvalue()
