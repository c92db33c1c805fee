"""Reading a compiled kernel's machine code."""

import collections
import re
from typing import NamedTuple

LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);")


class Instruction(NamedTuple):
    address: int
    name: str
    operands: str
    predicated: bool = False


def parse(text: str) -> list[Instruction]:
    return [
        Instruction(int(at, 16), name, rest, bool(predicate))
        for at, predicate, name, rest in LINE.findall(text)
    ]


def counts(code: list[Instruction]) -> dict[str, int]:
    return collections.Counter(instruction.name for instruction in code)


def product_loops(code: list[Instruction]) -> list[dict[str, int]]:
    """The instructions of each innermost loop that uses the tensor cores."""
    jumps = [(i, re.search(r"0x(\w+)\s*$", i.operands)) for i in code if i.name.startswith("BRA")]
    spans = [(int(target[1], 16), jump.address) for jump, target in jumps if target]
    loops = [(start, end) for start, end in spans if start < end]
    bodies = [
        counts([i for i in code if start <= i.address <= end])
        for start, end in loops
        if not any(start <= a and b <= end and (a, b) != (start, end) for a, b in loops)
    ]
    return [body for body in bodies if any(name.startswith(("HGMMA", "HMMA")) for name in body)]
