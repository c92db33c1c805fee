"""Makes the site show the docstrings' examples as code."""

import griffe


class Examples(griffe.Extension):
    """Renames a docstring's "Example" section, since only "Examples" is shown as code."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
