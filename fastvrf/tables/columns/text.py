"""A column of sentences."""

import re
from dataclasses import dataclass

import numpy as np
from sklearn.preprocessing import normalize

from fastvrf.tables.cells import Cells
from fastvrf.tables.columns.column import Column, Encoding, Parts
from fastvrf.tables.row_names import are_long_names

# Three words, or six letters of a script that has no spaces.
_PROSE = re.compile(r"\w\S*\s+\S*\w\S*\s+\S*\w|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{6}")
_JUDGED = 200  # characters at the start of a cell


@dataclass(frozen=True)
class Text(Column):
    """A sentence encoder's embeddings, which weigh as much as all the other columns together."""

    kind = "text"

    @classmethod
    def detect(cls, cells: Cells) -> Column | None:
        is_varied = 2 * len(cells.distinct) > len(cells.filled)
        is_prose = is_varied and cells.share(lambda text: _PROSE.search(text, 0, _JUDGED)) > 0.5
        return cls(cells.name) if is_prose else None

    def names_rows(self, cells: Cells) -> bool:
        return are_long_names(cells)

    def transform(self, values: np.ndarray, encoding: Encoding) -> Parts:
        vectors = encoding.embed(values.tolist())
        if encoding.standardized:
            vectors = normalize(vectors) * encoding.text_length
        return {"value": vectors}
