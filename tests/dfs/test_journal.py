import itertools

from dfs.protocol.journal import SECTOR_BYTES, encode_record, last_record, read_records

BODIES = [b"first", b"", b"\0\0\0", b"last one\0"]
JOURNAL = b"".join(map(encode_record, BODIES))
ENDS = list(itertools.accumulate(len(encode_record(body)) for body in BODIES))


def test_a_cut_at_any_offset_leaves_a_clean_prefix_with_or_without_zero_padding():
    for cut, padding in itertools.product(range(len(JOURNAL) + 1), (0, 100)):
        whole = sum(end <= cut for end in ENDS)
        expected = (BODIES[:whole], [0, *ENDS][whole], False)
        assert read_records(JOURNAL[:cut] + bytes(padding)) == expected


def test_any_flipped_bit_is_damage_and_never_passes_for_a_cut():
    for offset, bit in itertools.product(range(len(JOURNAL)), range(8)):
        damaged = bytearray(JOURNAL)
        damaged[offset] ^= 1 << bit
        contents = read_records(bytes(damaged))
        assert contents.damaged
        assert contents.records == BODIES[: sum(end <= offset for end in ENDS)]


def test_a_last_record_with_an_unwritten_sector_is_a_crash_and_an_earlier_one_is_damage():
    for first_length, sector in itertools.product(range(470, 520, 7), range(4)):
        first = encode_record(b"a" * first_length)
        torn = bytearray(first + encode_record(b"b" * 4 * SECTOR_BYTES))
        start = max(sector * SECTOR_BYTES, len(first))
        end = start - start % SECTOR_BYTES + SECTOR_BYTES
        if any(torn[start:end]):
            torn[start:end] = bytes(end - start)
            assert read_records(bytes(torn)) == ([b"a" * first_length], len(first), False)
            assert read_records(bytes(torn) + encode_record(b"c")).damaged


def test_the_last_record_counts_only_if_all_before_it_are_whole(monkeypatch):
    def last_of(data):
        return last_record(lambda offset, length: data[offset : offset + length], len(data))

    monkeypatch.setattr("dfs.protocol.journal._PIECE_BYTES", 7)
    assert last_of(JOURNAL) == BODIES[-1]
    for at in range(len(JOURNAL)):
        assert last_of(JOURNAL[:at] + bytes([JOURNAL[at] ^ 1]) + JOURNAL[at + 1 :]) is None
        assert (last_of(JOURNAL[:at]) is None) == (at not in ENDS)
