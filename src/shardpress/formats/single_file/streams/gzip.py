"""gzip members with no index. The kernels go as far as they can prove, and say where the library must go on."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from shardpress.cuda.device import Device, HostBytes, Kernel, address_of
from shardpress.cuda.headers import PACKAGE_ROOT
from shardpress.engine.lane import Lane
from shardpress.engine.steps import Content, Steps
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.formats.single_file.streams.stream import Stream, chain_from_first, row_of, starts_of_fitting
from shardpress.sizes import KIB, MIB

WINDOW_NBYTES = 32 * KIB
LEAST_INPUT_NBYTES = 128 * KIB  # a stored block with the headers before it
CARRIED_NBYTES = 384  # a byte, and then the header of the dynamic block that the step starts in
SEGMENTS_PER_CAPACITY, SEGMENT_SIZES = 8192, (128, 4 * KIB)
MOST_EXPANSION = 1032  # two bits for 258 bytes
TILE_NBYTES = 16 * KIB

# A warp's pass over its tokens takes as long as the library does for so much content. If guesses keep failing, or the
# codes never fall into step, the kernels give up once they are that far behind.
NBYTES_PER_PASS, MOST_ARREARS_NBYTES, ENOUGH_PASSES = 1500, 64 * MIB, 8192

# What a state is within, as in walker.cuh, and the bits that bring a decoder into the like.
FILE, MEMBER, STORED_BLOCK, FIXED_BLOCK, LAST_FIXED_BLOCK, FIRST_HEADER = 1, 2, 3, 4, 5, 8
HEADERS = {FILE: "", MEMBER: "", STORED_BLOCK: "00000000", FIXED_BLOCK: "010", LAST_FIXED_BLOCK: "110"}
EMPTY_FIXED_BLOCK = "010" + "0000000"
# Its own code has the lengths 1 and runs of zeros, and its only symbols are the end and one distance.
EMPTY_ODD_BLOCK = "001" + "0" * 10 + "1111" + "000000100" + "000" * 14 + "100000" + "11111111" + "11101011" + "000"


LINK = row_of("start start_within end within header_nbits next nbytes members ended_nbytes passes last_header padding")
PLACE = row_of("segment start reach first_member")
MEMBER_END = row_of("end stored_end checksum size found_checksum due")

_SOURCE = PACKAGE_ROOT / "codecs/deflate/stream/stream.cu"
_SEARCH, _GUESS, _LINK, _WRITE, _CHECKSUM = (
    Kernel(_SOURCE, f"gzip_{name}", 128, 4) for name in ("search", "guess", "link", "write", "checksum")
)
_FIND_DUES = Kernel(_SOURCE, "gzip_find_dues", 128, 128)


@dataclass(frozen=True)
class OpenMember:
    """A place in a member, from a bit of the next byte on. Bits are text, in the order of the stream."""

    within: int = FILE
    header: str = ""
    bit: int = 0
    checksum: int = 0
    size: int = 0
    window: bytes = b""

    def lead_in(self, next_byte: int) -> bytes:
        """Return bytes that bring a new decoder to this place, and end with the rest of that byte.

        Empty blocks come first, so that the bytes of the stream are still bytes.
        """
        lacking = (self.bit - len(self.header)) % 8
        padding = EMPTY_ODD_BLOCK * (lacking % 2)
        padding += EMPTY_FIXED_BLOCK * ((lacking - len(padding)) % 8 // 2)
        return _packed(padding + self.header + f"{next_byte:08b}"[::-1][self.bit :]).tobytes()


class GzipStream(Stream):
    """Any number of gzip members in a row."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor)
        self._at, self._member = cursor.at, OpenMember()
        self._due = 0  # where the open member ends, if it is BGZF and so says that
        self.ends_in_bgzf_data = False

    @property
    def open_member(self) -> OpenMember | None:
        """The one in which the kernels have stopped."""
        return None if self._member.within == FILE else self._member

    def least_size(self) -> int:
        """A file ends in the size of its last member, modulo 4 GiB."""
        with suppress(OSError), open(self._cursor.source.path or "", "rb", 0) as file:
            file.seek(-4, os.SEEK_END)
            return max(int.from_bytes(file.read(4), "little"), super().least_size())
        return super().least_size()

    def decode(self, lane: Lane, to: Device) -> Content:
        return self._in_steps(self._loop, lane, to, WINDOW_NBYTES, LEAST_INPUT_NBYTES)

    def _loop(self, steps: Steps) -> Content:
        arrears = 0
        while arrears < MOST_ARREARS_NBYTES and (data := steps.read()).size:
            carried = _packed(("0" * FIRST_HEADER + self._member.header).ljust(8 * CARRIED_NBYTES, "0"))
            source = steps.upload(carried, data)
            table, links = self._survey(steps, source)
            yield from steps.wait()

            passes, chain = int(links["passes"].max()), chain_from_first(links["next"])
            starts = starts_of_fitting(links["nbytes"][chain], steps.capacity)
            chain = chain[: len(starts) - 1]
            links = links[chain]
            if links["end"][-1] == links["start"][0]:
                break
            members = self._write(steps, [*source, table], chain, links, starts)
            reached = self._reached(data, links)
            yield from steps.advance(int(links["end"][-1]) // 8 - CARRIED_NBYTES)

            if steps.failed_at is not None or not (totals := self._checked(members)):
                break
            misdeclared = self._check_bgzf(members, self._at + steps.stored_size - CARRIED_NBYTES)
            self._member = replace(reached, checksum=totals[0], size=totals[1])
            arrears = max(arrears + passes * NBYTES_PER_PASS - int(starts[-1]), 0)
            yield from steps.commit()
            if misdeclared:
                raise DamageError(f"its BGZF member that ends before byte {misdeclared[0]} declares another size")
        if self.open_member:
            self.ends_in_bgzf_data = bool(self._due and self._member.size)
            self._member = replace(self._member, window=steps.last_content(self._member.size))

    def _survey(self, steps: Steps, source: list[int]) -> tuple[int, NDArray[Any]]:
        """Return the address of the links, and the rows that they arrive in."""
        segment_nbytes = min(max(steps.capacity // SEGMENTS_PER_CAPACITY, SEGMENT_SIZES[0]), SEGMENT_SIZES[1])
        table = steps.table("links", (count := -(-source[1] // segment_nbytes)) * LINK.itemsize)
        start = self._member.within << 32 | 8 * CARRIED_NBYTES + self._member.bit
        enough_nbytes = steps.capacity - MOST_EXPANSION * (segment_nbytes + 1)  # so that one more stride still fits
        arguments = [*source, start, 8 * segment_nbytes, count, address_of(table), enough_nbytes, ENOUGH_PASSES]
        for kernel in (_SEARCH, _GUESS, _LINK):
            steps.lane.device.launch(kernel, count, arguments)
        return address_of(table), steps.fetch("links", table, LINK)

    def _write(
        self, steps: Steps, source: list[int], chain: NDArray[np.intp], links: NDArray[Any], starts: NDArray[np.int64]
    ) -> NDArray[Any]:
        """Enqueue the rest of the step. Return the rows that its members arrive in."""
        places, ended = np.empty(len(chain), PLACE), np.cumsum(links["members"])
        origins = np.where(links["members"], starts[:-1] + links["ended_nbytes"], -self._member.size)
        origins = np.maximum.accumulate(np.concatenate([[-self._member.size], origins[:-1]]))
        places["segment"], places["start"], places["first_member"] = chain, starts[:-1], ended - links["members"]
        places["reach"] = np.minimum(starts[:-1] - origins, WINDOW_NBYTES)

        table, nbytes = steps.table("members", (int(ended[-1]) + 1) * MEMBER_END.itemsize), int(starts[-1])
        members, cells, launch = [address_of(table), int(ended[-1])], steps.cells(nbytes), steps.lane.device.launch
        launch(_WRITE, len(chain), [*source, address_of(steps.send("places", places)), len(chain), *members, *cells])
        steps.resolve(cells)
        launch(_CHECKSUM, -(-nbytes // TILE_NBYTES), [address_of(steps.content), TILE_NBYTES, *members, *cells])
        launch(_FIND_DUES, members[1] + 1, [*source[:2], CARRIED_NBYTES, *members])
        return steps.fetch("members", table, MEMBER_END)

    def _reached(self, data: HostBytes, links: NDArray[Any]) -> OpenMember:
        """Return the place where the links end. The last one may have got nowhere."""
        last = links[-1 if links["end"][-1] > links["start"][-1] else -2]
        within, bit = int(last["within"]), int(last["end"]) % 8
        if within <= FIRST_HEADER:
            return OpenMember(within, HEADERS.get(within, self._member.header), bit)
        bits = np.unpackbits(data[within // 8 - CARRIED_NBYTES :][:CARRIED_NBYTES], bitorder="little")
        return OpenMember(FIRST_HEADER, (bits[within % 8 :][: last["header_nbits"]] + ord("0")).tobytes().decode(), bit)

    def _checked(self, members: NDArray[Any]) -> tuple[int, int] | None:
        """Return the CRC and the size of the open member so far, if all that have ended match their trailers."""
        sizes, found = np.diff(members["end"], prepend=0), members["found_checksum"].copy()
        found[0] = zlib_ng.crc32_combine(self._member.checksum, int(found[0]), int(sizes[0]))
        sizes[0] += self._member.size
        are_right = (found == members["checksum"]) & (sizes.astype(np.uint32) == members["size"])
        return (int(found[-1]), int(sizes[-1])) if are_right[:-1].all() else None

    def _check_bgzf(self, members: NDArray[Any], origin: int) -> list[int]:
        """Return the ends of members that declare others, which BGZF's readers rely on. The input is at `origin`."""
        ends, dues = origin + members["stored_end"][:-1].astype(np.int64), members["due"].astype(np.int64)
        dues += origin * (dues > 0)
        if self.open_member:
            dues[0] = self._due
        self._due = int(dues[-1])
        if len(ends):
            self.ends_in_bgzf_data = bool(dues[-2] and members["size"][-2])
        return list(ends[(dues[:-1] > 0) & (dues[:-1] != ends)].tolist())


def _packed(bits: str) -> HostBytes:
    return np.packbits(np.frombuffer(bits.encode(), np.uint8) & 1, bitorder="little")
