from hypothesis import given
from hypothesis import strategies as st

from dfs.protocol.checksums import BLOCK_BYTES, block_checksums, covering, extended, mismatches
from tests.support import noise

DATA = noise(3 * BLOCK_BYTES + 5)
OFFSETS = st.integers(0, len(DATA)) | st.sampled_from([BLOCK_BYTES, 2 * BLOCK_BYTES])


def test_it_is_crc32c():
    assert block_checksums(b"123456789").hex() == "e3069283"  # The standard's check value.


@given(OFFSETS, OFFSETS)
def test_extending_equals_checksumming_the_whole(a, b):
    cut, end = sorted((a, b))
    assert extended(block_checksums(DATA[:cut]), cut, DATA[cut:end]) == block_checksums(DATA[:end])


def test_damage_is_placed_in_its_block():
    damaged = bytearray(DATA)
    damaged[BLOCK_BYTES + 7] ^= 1
    sums = block_checksums(DATA)
    assert mismatches(sums, block_checksums(damaged)) == [BLOCK_BYTES]
    assert covering(sums, BLOCK_BYTES + 7, BLOCK_BYTES + 8) == sums[4:8]
