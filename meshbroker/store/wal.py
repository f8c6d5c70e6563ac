"""Reads SQLite's write-ahead log, and tells damage in it from the torn end that a crash leaves.

The log is a header and then *frames*, each a copy of one block. A frame's checksum goes on from that of the
frame before. A log is reused after a checkpoint with a new *salt*, so frames with another are stale.
"""

import struct
from array import array
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

Read = Callable[[int, int], bytes]  # so many bytes from a place, with zeros for what is missing
_Sums = tuple[int, ...]

_HEADER = struct.Struct(">4I8s2I")  # magic, version, block size, sequence, salt, checksum
_FRAME = struct.Struct(">2I8s2I")  # block, the file's size if it ends a commit, salt, checksum
_MAGIC = 0x377F0682  # plus one if the checksums are big-endian
_PAIR = struct.Struct("<2I")
_FRAMES_AT_ONCE = 256


class _Frame(NamedTuple):
    at: int  # of its content
    block: int
    file_blocks: int  # 0 unless it ends a commit
    salt: bytes
    follows: bool  # whether its checksum goes on from the one that is stored before it


class Log:
    def __init__(self, read: Read, size_bytes: int, block_bytes: int) -> None:
        self._read = read
        self._block_bytes = block_bytes
        header = read(0, _HEADER.size)
        magic, _, its_block_bytes, _, salt, *sums = _HEADER.unpack(header)
        self._big_endian = magic == _MAGIC + 1
        found = _checksums(header, _HEADER.size, [0, 1, 2], [(0, 0)], self._big_endian)
        self._has_header = magic & ~1 == _MAGIC and its_block_bytes == block_bytes and found == [tuple(sums)]
        self._frames = list(self._scan(size_bytes, tuple(sums), salt if self._has_header else None))
        if not self._has_header:  # stale frames come last
            salt = next((each.salt for each in self._frames if each.follows and each.block), salt)
        self._salt: bytes = salt
        faults = (n for n, each in enumerate(self._frames) if not self._is_sound(each))
        self._sound = next(faults, len(self._frames)) if self._has_header else 0  # how many SQLite reads

    def committed(self) -> dict[int, int]:
        """Where the latest copy of each block is, as far as the log is sound."""
        return {each.block: each.at for each in self._to_last_commit(self._sound)}

    def may_hide_commits(self) -> bool:
        """Also true of a last commit whose end reached the disk before its middle, as at a power cut."""
        if not self._has_header and any(self._read(0, _HEADER.size + _FRAME.size)):
            return True
        return any(map(self._ends_commit, self._frames[self._sound :]))

    def hides_commits(self, read_file: Read) -> bool:
        """Never true of what a crash leaves, so a fault in the last commit goes unseen."""
        if self._has_header:
            # Nothing goes on from a commit until it is synced, and with it all that comes before.
            return any(
                self._ends_commit(frame) and self._is_sound(after)
                for frame, after in pairwise(self._frames[self._sound :])
            )
        # A header is only written, and so only torn, once the file has all that the frames hold.
        return len(self._not_in_file(read_file)) > 0

    def is_checkpointed(self, read_file: Read) -> bool:
        """Whether the file has the commits past a fault. The frames before it are then out of date."""
        frames = self._to_last_commit()
        faults = [each.at for each in frames if not self._is_sound(each)]
        if not faults or faults[-1] == frames[-1].at:
            return False
        others = self._not_in_file(read_file)  # each lost frame may have been a later copy of one
        return len(others) <= len(faults) and all(at < faults[-1] for at in others)

    def _not_in_file(self, read_file: Read) -> list[int]:
        """Where the latest sound copies of blocks are, if the file has something else."""
        frames, size = self._to_last_commit(), self._block_bytes
        latest = {each.block: each.at for each in frames if self._is_sound(each)}
        return [
            at
            for block, at in latest.items()
            if 0 < block <= frames[-1].file_blocks
            and self._read(at, size) != read_file((block - 1) * size, size)
        ]

    def _to_last_commit(self, most: int | None = None) -> list[_Frame]:
        ends = [number for number, each in enumerate(self._frames[:most], 1) if self._ends_commit(each)]
        return self._frames[: max(ends, default=0)]

    def _is_sound(self, frame: _Frame) -> bool:
        return frame.follows and frame.salt == self._salt

    def _ends_commit(self, frame: _Frame) -> bool:
        return frame.file_blocks > 0 and frame.salt == self._salt

    def _scan(self, size_bytes: int, sums: _Sums, salt: bytes | None) -> Iterator[_Frame]:
        step = _FRAME.size + self._block_bytes
        places = range(_HEADER.size, size_bytes - step + 1, step)
        summed = [0, *range(_FRAME.size // _PAIR.size, step // _PAIR.size)]  # not the salt or the checksum
        for first in range(0, len(places), _FRAMES_AT_ONCE):
            some = places[first : first + _FRAMES_AT_ONCE]
            frames = [self._read(at, step) for at in some]  # one by one, so a bad sector costs only its own
            heads = [_FRAME.unpack_from(each) for each in frames]
            stored = [sums, *[head[3:] for head in heads]]
            sums = stored.pop()
            found: list[_Sums] = [()] * len(heads)
            if salt is None or any(head[2] == salt for head in heads):
                found = _checksums(b"".join(frames), step, summed, stored, self._big_endian)
            for at, head, its_sums in zip(some, heads, found, strict=True):
                yield _Frame(at + _FRAME.size, head[0], head[1], head[2], its_sums == head[3:])


def _checksums(
    data: bytes, step: int, summed: list[int], seeds: list[_Sums], big_endian: bool
) -> list[_Sums]:
    """Of each `step` bytes, going on from its seed. `summed` says which of its pairs of words count.

    A start waits for this, so all are summed at once, each in its own 64 bits of one long integer.
    """
    if big_endian:
        words = array("I", data)
        words.byteswap()
        data = words.tobytes()
    pairs, stride = array("Q", data), step // _PAIR.size
    low = int.from_bytes(_PAIR.pack(0xFFFFFFFF, 0) * len(seeds), "little")
    both = int.from_bytes(b"".join([_PAIR.pack(*each) for each in seeds]), "little")
    first, second = both & low, both >> 32 & low
    for index in summed:
        both = int.from_bytes(pairs[index::stride].tobytes(), "little")
        first = (first + second + (both & low)) & low
        second = (second + first + (both >> 32 & low)) & low
    return list(_PAIR.iter_unpack((first | second << 32).to_bytes(_PAIR.size * len(seeds), "little")))
