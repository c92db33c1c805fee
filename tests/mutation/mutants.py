"""The faults that can be planted: from the syntax tree in Python, and from the text in C++."""

import ast
import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# The rest of this file is not the GPU's, and would flatter the rate.
KEYS_ONLY = "fastvrf/engine/shapes.py"
SOURCES = [
    "kernels/_triton/*.py",
    "fastvrf/backends/cuda/**/*.py",
    KEYS_ONLY,
    "csrc/cuda/*.cu*",
]
# For each operator, the kind of fault and what takes its place.
SWAPS = {
    **{a: ("comparison", b) for a, b in [("<", "<="), ("<=", "<"), (">", ">="), (">=", ">")]},
    **{a: ("comparison", b) for a, b in [("==", "!="), ("!=", "==")]},
    **dict.fromkeys(("+=", "-=", "*="), ("accumulation", "=")),
    **dict.fromkeys(("&=", "|="), ("mask", "=")),
    **{a: ("mask", b) for a, b in [("&", "|"), ("|", "&"), ("&&", "||"), ("||", "&&")]},
    **{a: ("offset", b) for a, b in [("+", "-"), ("-", "+")]},
    **{a: ("arithmetic", b) for a, b in [("*", "+"), ("/", "*"), ("//", "%"), ("%", "*")]},
}
KEY = re.compile(r"key|signature|layout|fingerprint", re.IGNORECASE)

Edit = tuple[str, int, int, str]  # the kind, the first and last offsets in bytes, and the new text


class Mutant(NamedTuple):
    id: str  # stays as it is for as long as its line does, wherever that moves in the file
    path: str
    kind: str
    line: int
    start: int
    stop: int
    new: str

    def apply(self, source: bytes) -> bytes:
        return source[: self.start] + self.new.encode() + source[self.stop :]


def files(root: Path) -> list[str]:
    return sorted({str(path.relative_to(root)) for name in SOURCES for path in root.glob(name)})


def mutants(path: str, source: bytes) -> Iterator[Mutant]:
    edits = _python_edits(source) if path.endswith(".py") else _cpp_edits(source)
    edits = (edit for edit in edits if path != KEYS_ONLY or edit[0] == "key")
    lines, seen = source.split(b"\n"), Counter[str]()
    for kind, start, stop, new in sorted(set(edits), key=lambda edit: edit[1:]):
        line = source.count(b"\n", 0, start) + 1
        before = source[source.rfind(b"\n", 0, start) + 1 : start].lstrip()
        what = repr([path, lines[line - 1].strip(), before, new])
        seen[what] += 1
        name = f"{Path(path).stem}-{_digest(what, seen[what])[:8]}"
        yield Mutant(name, path, kind, line, start, stop, new)


def sample(every: list[Mutant], count: int, seed: int) -> list[Mutant]:
    """The kinds take turns. A larger count keeps the mutants of a smaller one."""
    kinds = defaultdict(list)
    for mutant in sorted(every, key=lambda mutant: _digest(seed, mutant.id)):
        kinds[mutant.kind].append(mutant)
    turns = itertools.zip_longest(*(kinds[kind] for kind in sorted(kinds)))
    return [mutant for turn in turns for mutant in turn if mutant][:count]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _python_edits(source: bytes) -> Iterator[Edit]:
    starts = [0, 0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]

    def span(node: ast.AST) -> tuple[int, int]:
        return starts[node.lineno] + node.col_offset, starts[node.end_lineno] + node.end_col_offset

    for node in _executed(ast.parse(source)):
        for left, right in itertools.pairwise(_operands(node)):
            gap = re.compile(rb"(?:[\s)]|#.*)*([^\s\w(]*)").match(source, span(left)[1])
            if gap.end() <= span(right)[0] and (swap := SWAPS.get(gap[1].decode())):
                yield swap[0], *gap.span(1), swap[1]
        if isinstance(node, ast.keyword) and node.arg == "mask":
            start, stop = span(node.value)
            yield "mask", start, stop, f"({source[start:stop].decode()}) | True"
        for field in _key_fields(node):
            yield "key", *span(field), "None"


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """All nodes but those of annotations and of the types given to ``isinstance``."""
    yield node
    skipped = [getattr(node, "annotation", None), getattr(node, "returns", None)]
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
        skipped += node.args[1:]
    for child in ast.iter_child_nodes(node):
        if child not in skipped and not _is_type_alias(child):
            yield from _executed(child)


def _is_type_alias(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign) and bool(re.match(r"[A-Z][a-z]\w* =", ast.unparse(node)))


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return [left, right]
        case ast.Compare(left, _, others):
            return [left, *others]
    return []


def _key_fields(node: ast.AST) -> list[ast.expr]:
    """The fields of a tuple that is named as a key, or that a function so named returns."""
    match node:
        case ast.Assign([ast.Name(name)], value) if KEY.search(name):
            values = [value]
        case ast.FunctionDef(name) if KEY.search(name):
            values = [part.value for part in ast.walk(node) if isinstance(part, ast.Return)]
        case _:
            return []
    parts = [part for value in values if value for part in ast.walk(value)]
    tuples = [part for part in parts if isinstance(part, ast.Tuple) and type(part.ctx) is ast.Load]
    return [field for part in tuples for field in part.elts if ast.unparse(field) != "None"]


def _cpp_edits(source: bytes) -> Iterator[Edit]:
    """clang-format puts spaces round a binary operator, and none round a pointer or a template."""
    code = re.sub(rb'//.*|"[^"\n]*"|(?m:^#.*)', lambda found: b"_" * len(found[0]), source)
    for found in re.finditer(rb"(?<= )[-+*/%<>=!&|]+(?=\s)", code):
        if swap := SWAPS.get(found[0].decode()):
            yield swap[0], *found.span(), swap[1]
