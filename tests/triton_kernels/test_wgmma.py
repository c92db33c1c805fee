"""The search for register races finds those that are planted. test_compiled.py applies it."""

import pytest

from tests.triton_kernels import sass
from tests.triton_kernels.wgmma import races

PRODUCT = "HGMMA.64x32x16.F32 R24, R8, gdesc[UR4], R24, gsb0"  # reads R8 to R11, owns R24 to R39
OTHER = "HGMMA.64x32x16.F32 R40, R12, gdesc[UR4], R40, gsb0"
WAIT, WAIT_FOR_ALL_BUT_ONE = (f"WARPGROUP.DEPBAR.LE gsb0, {left:#x}" for left in (0, 1))


def racing(*lines):
    """The numbers of the lines that race. Line i has the address 16 i."""
    text = "\n".join(f"/*{16 * index:04x}*/ {line} ;" for index, line in enumerate(lines))
    return [int(race.split()[0], 16) // 16 for race in races(sass.parse(text))]


@pytest.mark.parametrize(
    "line",
    [
        "MOV R11, R2",
        "LDS.128 R8, [R2]",
        "IMAD.WIDE R7, R2, R3, R4",
        "LDSM.16.M88.4 R5, [R2]",
        "LOP3.LUT P0, R9, R2, R3, RZ, 0xc0, !PT",
        "FADD R2, -R39, R3",
        "STS.64 [R2], R23",
        "HGMMA.64x32x16.F32 R40, R24, gdesc[UR4], R40",
        "HGMMA.64x32x16.F32 R32, R12, gdesc[UR4], R32",
        "CALL.REL.NOINC 0x30",
    ],
)
def test_a_register_in_flight_is_not_to_be_touched_until_the_wait(line):
    assert racing(PRODUCT, line, WAIT, "EXIT") == [1]
    assert racing(PRODUCT, WAIT, line, "EXIT") == []


@pytest.mark.parametrize("line", ["MOV R12, R8", "STS.128 [R2], R8", "UMOV UR24, UR8", PRODUCT])
def test_what_only_reads_an_operand_or_adds_a_product_is_no_race(line):
    assert racing(PRODUCT, line, WAIT, "EXIT") == []


def test_a_partial_wait_frees_only_the_older_groups():
    assert racing(PRODUCT, OTHER, WAIT_FOR_ALL_BUT_ONE, "MOV R8, RZ", "MOV R12, RZ", "EXIT") == [4]


def test_a_wait_does_not_cover_a_product_that_was_not_committed():
    assert racing(PRODUCT.removesuffix(", gsb0"), WAIT, "MOV R8, RZ", "EXIT") == [2]


def test_a_race_is_found_around_a_loop_and_past_a_skipped_wait():
    assert racing("MOV R8, R2", PRODUCT, WAIT_FOR_ALL_BUT_ONE, "@P0 BRA 0x0", WAIT, "EXIT") == [0]
    assert racing(PRODUCT, "@!P1 BRA 0x30", WAIT, "MOV R8, R2", "EXIT") == [3]
    assert racing(PRODUCT, "BRA 0x30", "MOV R8, R2", WAIT, "EXIT") == []
