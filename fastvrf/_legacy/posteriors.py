"""What release 0.2.0 pickled of posteriors and of factored systems."""

from typing import Any

from fastvrf._legacy.moved import MovedModules

# Its record of options had the first four fields of today's.
FINDER = MovedModules(modules={"ops.factor": "ops.cholesky"}, classes={"Solving": "Options"})


def posterior_state(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled posterior's attributes, under today's names."""
    return {"_options" if name == "_solving" else name: value for name, value in state.items()}
