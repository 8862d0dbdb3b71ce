"""What a file holds, as its first bytes tell."""

import codecs
import io
from dataclasses import dataclass

import numpy as np

from trainer.config import TrainerError
from trainer.data.files import File

_TEXT_MARKS = {
    codecs.BOM_UTF32_LE: ("utf-32-le", 4),
    codecs.BOM_UTF32_BE: ("utf-32-be", 4),
    codecs.BOM_UTF16_LE: ("utf-16-le", 2),
    codecs.BOM_UTF16_BE: ("utf-16-be", 2),
    codecs.BOM_UTF8: ("utf-8", 1),
}
_PACKED = {
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"BZh91AY": "bzip2",
    b"PAR1\x15": "Parquet",
    b"%PDF-": "PDF",
    b"version https://git-lfs": "Git LFS pointer",
}
_HEADER_BYTES = 4096


@dataclass(frozen=True)
class Format:
    """After `header` bytes, a file is a row of units: text in `encoding`, or else tokens of `dtype`."""

    header: int = 0
    unit: int = 1
    encoding: str = "utf-8"
    dtype: str = "u1"


def sniff(file: File, vocab: int) -> Format:
    start = file.read(0, _HEADER_BYTES)
    if file.location.lower().endswith(".npy"):
        return _npy_format(file, start)
    if file.holds_tokens:
        unit = 2 if vocab <= 1 << 16 else 4
        if file.size % unit:
            raise TrainerError(f"{file.location} is not a whole number of {8 * unit}-bit tokens.")
        if unit == 2 and len(start) >= 256 and any(start) and not any(start[2::4] + start[3::4]):
            raise TrainerError(
                f"Every second token of {file.location} is 0, so it seems to hold 32-bit tokens. With a "
                "workload.model.vocab of at most 65,536, a .bin holds 16-bit ones. Save it so, or as .npy."
            )
        return Format(unit=unit, dtype=f"<u{unit}")
    for magic, kind in _PACKED.items():
        if start.startswith(magic):
            raise TrainerError(f"{file.location} is a {kind} file. workload.data takes plain text, .npy or .bin.")
    for mark, (encoding, unit) in _TEXT_MARKS.items():
        if start.startswith(mark):
            return Format(len(mark), unit, encoding)
    # UTF-16 without a mark: in Latin script, most characters have a zero byte, and always on the same side.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) <= len(start) / 100:
        return Format(0, 2, "utf-16-be" if even > odd else "utf-16-le")
    return Format()


def _npy_format(file: File, start: bytes) -> Format:
    stream = io.BytesIO(start)
    try:
        major, _ = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
    except Exception:  # NumPy's parser lets several kinds through.
        raise TrainerError(f"{file.location} is not a NumPy array file.") from None
    if dtype.kind not in "iu" or fortran_order:
        raise TrainerError(f"{file.location} must hold integers in C order, not {dtype}, or in Fortran order.")
    if stream.tell() + int(np.prod(shape)) * dtype.itemsize != file.size:
        raise TrainerError(f"{file.location} does not have the size that its header gives. Is it cut short?")
    return Format(stream.tell(), dtype.itemsize, dtype=dtype.str)
