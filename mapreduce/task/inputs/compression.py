"""Compressed streams, read so that a file gives all that it holds or an error.

Each of these formats lets streams follow one another, as `cat a.gz b.gz` leaves them. Python's
file classes take a later stream whose start is damaged for the end of the file, so the libraries
are handed one stream at a time here, and every byte of the file must be accounted for.
"""

import bz2
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

import lz4.frame

from mapreduce.errors import PermanentFailure

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

EXPANDED_BYTES = 1 << 20  # The most that one call of a library may return.
FED_BYTES = 64 << 10  # What follows a stream's end is copied, so little is handed over at once.

FORMAT_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError)


class Compressor(Protocol):
    """What the standard library's compressors have in common."""

    def compress(self, data: bytes, /) -> bytes: ...
    def flush(self) -> bytes: ...


class Codec(NamedTuple):
    """A compression format: how to recognise it, and the library that reads one stream of it."""

    name: str
    suffixes: tuple[str, ...]  # The first is the one that output gets.
    magic: bytes  # A pattern for its first bytes.
    decompressor: Callable[[], Any]  # With the interface of `bz2.BZ2Decompressor`.
    zeros: Literal["nowhere", "at the end", "in fours"] = "nowhere"  # Where padding may stand.


class _Inflater:
    """Gives zlib the interface that the other libraries share."""

    def __init__(self, wbits: int) -> None:
        self._zlib = zlib.decompressobj(wbits)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        expanded = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = not self._zlib.unconsumed_tail
        return expanded


_SKIPPABLE_FRAME = rb"[\x50-\x5f]\x2a\x4d\x18"  # Zstandard and LZ4 may both begin with one.

CODECS = {
    codec.name: codec
    for codec in [
        Codec("gzip", (".gz", ".gzip"), rb"\x1f\x8b\x08", lambda: _Inflater(31), "at the end"),
        Codec(
            "bzip2",
            (".bz2", ".bzip2"),
            rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
            bz2.BZ2Decompressor,
            "at the end",
        ),
        Codec(
            "xz",
            (".xz",),
            rb"\xfd7zXZ\0",
            lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
            "in fours",
        ),
        Codec("lzma", (".lzma",), rb"\x5d\0\0", lambda: lzma.LZMADecompressor(lzma.FORMAT_ALONE)),
        Codec(
            "Zstandard",
            (".zst", ".zstd"),
            rb"\x28\xb5\x2f\xfd|" + _SKIPPABLE_FRAME,
            zstd.ZstdDecompressor,
        ),
        Codec(
            "LZ4",
            (".lz4",),
            rb"\x04\x22\x4d\x18|" + _SKIPPABLE_FRAME,
            lz4.frame.LZ4FrameDecompressor,
        ),
        # Hadoop's default codec, which is a zlib stream. Its second byte tells the level. That of
        # levels 2 to 5 would spell "x^", which may well begin a text, so those need their suffix.
        Codec(
            "deflate", (".deflate", ".zz", ".zlib"), rb"\x78[\x01\x9c\xda]", lambda: _Inflater(15)
        ),
    ]
}

_COMPRESSORS: dict[str, Callable[[], Compressor]] = {
    "gzip": lambda: zlib.compressobj(wbits=31),
    "bzip2": bz2.BZ2Compressor,
    "xz": lambda: lzma.LZMACompressor(preset=3),
    "deflate": zlib.compressobj,
}


def compressed(data: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """The data as one stream of the named format."""
    compressor = _COMPRESSORS[codec]()
    yield from map(compressor.compress, data)
    yield compressor.flush()


def codec_named(path: str) -> Codec | None:
    """The codec that a file's name claims."""
    return next((c for c in CODECS.values() if path.lower().endswith(c.suffixes)), None)


def codec_shown(path: str, head: bytes) -> Codec | None:
    """The codec that a file's first bytes show. If two fit, its name decides."""
    candidates = filter(None, [codec_named(path), *CODECS.values()])
    return next((codec for codec in candidates if re.match(codec.magic, head)), None)


def expanded(path: str, codec: Codec, stored: Iterable[bytes]) -> Iterator[bytes]:
    """The contents of all the file's streams, in pieces of bounded size."""
    stream, zeros, began = None, 0, False
    for data in (p[at : at + FED_BYTES] for p in stored for at in range(0, len(p), FED_BYTES)):
        while data:
            if not stream:
                if began and codec.zeros != "nowhere":
                    zeros += len(data) - len(data := data.lstrip(b"\0"))
                    if not data:
                        break
                if zeros % 4 if codec.zeros == "in fours" else zeros:
                    raise _not_whole(path, codec, "zeros stand where a stream should begin")
                stream, zeros, began = codec.decompressor(), 0, True
            try:
                yield from _drained(stream, data)
            except FORMAT_ERRORS as error:
                raise _not_whole(path, codec, str(error)) from None
            data, stream = (stream.unused_data or b"", None) if stream.eof else (b"", stream)
    if stream:
        raise _not_whole(path, codec, "it ends early")
    if codec.zeros == "in fours" and zeros % 4:
        raise _not_whole(path, codec, "its padding is not a multiple of four bytes")


def _drained(stream: Any, data: bytes) -> Iterator[bytes]:
    """All the output that the stream can give after this input.

    zlib and LZ4 may ask for input while they still hold output, so a full piece means that there
    may be more.
    """
    while True:
        piece = stream.decompress(data, EXPANDED_BYTES)
        yield piece
        if stream.eof or (stream.needs_input and len(piece) < EXPANDED_BYTES):
            return
        data = b""


def _not_whole(path: str, codec: Codec, why: str) -> PermanentFailure:
    return PermanentFailure(
        f"{path} is not a whole {codec.name} file ({why}); store it again, "
        "or rename it if it is not compressed"
    )
