"""Register races with Hopper's asynchronous products (WGMMA), found in the machine code.

An HGMMA goes on reading its left operand and writing its accumulator after it is issued. It is
finished once its group has been committed (``gsb0``) and waited for (``WARPGROUP.DEPBAR``). ptxas
has been reported to reuse such registers too soon, which gives wrong numbers on a card only.
"""

import re
from typing import NamedTuple

from tests.triton_kernels.sass import Instruction

REGISTER = re.compile(r"(?<![A-Z])R(\d+)(\.64)?")
MOST_GROUPS = 8  # older ones are merged, so that a loop which never waits has few states
# These name a register first, or second after a predicate, and do not write it.
READERS = ("ST", "RED", "LDGSTS", "BAR", "BRX", "RET", "WARPSYNC", "NANOSLEEP")
SECOND_RESULT = ("LOP3", "SHFL", "ATOM")  # these may write a predicate, and then a register


class InFlight(NamedTuple):
    operands: frozenset[int] = frozenset()  # must not be written
    accumulators: frozenset[int] = frozenset()  # must be neither written nor read

    def merged(self, other: "InFlight") -> "InFlight":
        return InFlight(self.operands | other.operands, self.accumulators | other.accumulators)


Groups = tuple[InFlight, ...]  # oldest first; the last is not yet committed


def races(code: list[Instruction]) -> list[str]:
    """The instructions that touch a register in flight, on any path through the kernel."""
    if not any(instruction.name.startswith("HGMMA") for instruction in code):
        return []
    index_of = {instruction.address: index for index, instruction in enumerate(code)}
    found: dict[int, str] = {}
    start = 0, (InFlight(),)
    seen, pending = {start}, [start]
    while pending:
        index, groups = pending.pop()
        instruction = code[index]
        if any(_conflicts(instruction, group) for group in groups):
            found[index] = f"{instruction.address:04x} {instruction.name}{instruction.operands}"
        groups = _after(instruction, groups)
        for following in _successors(instruction, index, index_of):
            if following < len(code) and (following, groups) not in seen:
                seen.add((following, groups))
                pending.append((following, groups))
    return [found[index] for index in sorted(found)]


def without_waits(code: list[Instruction]) -> list[Instruction]:
    """The same code with its waits taken out, in which ``races`` must find some."""
    return [
        each._replace(name="NOP") if each.name.startswith("WARPGROUP.DEPBAR") else each
        for each in code
    ]


def _after(instruction: Instruction, groups: Groups) -> Groups:
    if instruction.name.startswith("WARPGROUP.DEPBAR") and not instruction.predicated:
        left_running = int(_operands(instruction)[1], 16)
        return groups[-1 - left_running :]
    if not instruction.name.startswith("HGMMA"):
        return groups
    groups = (*groups[:-1], groups[-1].merged(_in_use(instruction)))
    if "gsb0" in instruction.operands and not instruction.predicated:
        groups += (InFlight(),)
    if len(groups) > MOST_GROUPS:
        groups = (groups[0].merged(groups[1]), *groups[2:])
    return groups


def _in_use(product: Instruction) -> InFlight:
    """A thread holds 4 registers of a left operand, and half the columns' count of the result."""
    result, left = _operands(product)[:2]
    columns = int(re.search(r"\.64x(\d+)x", product.name)[1])
    return InFlight(_registers(left, 4), _registers(result, columns // 2))


def _conflicts(instruction: Instruction, group: InFlight) -> bool:
    if not any(group):
        return False
    if instruction.name.startswith("CALL"):  # it may use any register
        return True
    if instruction.name.startswith("HGMMA"):  # products may follow each other on one accumulator
        own = _in_use(instruction)
        shared = own.accumulators & group.accumulators
        crossed = own.accumulators & group.operands or own.operands & group.accumulators
        return bool(crossed or (shared and shared != own.accumulators))
    written = _written(instruction)
    return bool(written & group.operands or (written | _named(instruction)) & group.accumulators)


def _written(instruction: Instruction) -> frozenset[int]:
    name, operands = instruction.name, _operands(instruction)
    if name.startswith(READERS):
        return frozenset()
    if name.startswith(SECOND_RESULT) and not _registers(operands[0], 1):
        operands = operands[1:]
    return _registers(operands[0], _width(name))


def _named(instruction: Instruction) -> frozenset[int]:
    """Every register among the operands, with all those that a wide store reads."""
    named = {
        int(first) + offset
        for first, wide in REGISTER.findall(instruction.operands)
        for offset in range(2 if wide else 1)
    }
    if instruction.name.startswith("ST"):
        named |= _registers(_operands(instruction)[-1], _width(instruction.name))
    return frozenset(named)


def _width(name: str) -> int:
    """How many registers an instruction's data take."""
    opcode, *suffixes = name.split(".")
    if opcode in ("LDSM", "STSM"):
        return int(suffixes[-1]) if suffixes[-1] in ("2", "4") else 1
    if "128" in suffixes or opcode == "HMMA":
        return 4
    if opcode in ("DADD", "DMUL", "DFMA") or {"64", "WIDE"} & set(suffixes):
        return 2
    to_float64 = opcode in ("F2F", "I2F", "FRND") and suffixes[:1] == ["F64"]
    return 2 if to_float64 or name == "CS2R" else 1


def _registers(operand: str, count: int) -> frozenset[int]:
    """``count`` registers from the one that an operand is, or none if it is something else."""
    match = REGISTER.match(operand)
    return frozenset(range(int(match[1]), int(match[1]) + count) if match else ())


def _operands(instruction: Instruction) -> list[str]:
    return [operand.strip() for operand in instruction.operands.split(",")]


def _successors(instruction: Instruction, index: int, index_of: dict[int, int]) -> list[int]:
    if instruction.name.startswith(("EXIT", "RET")):
        return [index + 1] if instruction.predicated else []
    if not instruction.name.startswith("BRA"):
        return [index + 1]
    *conditions, target = _operands(instruction)
    falls_through = instruction.predicated or conditions
    return [index_of[int(target, 16)], *([index + 1] if falls_through else [])]
