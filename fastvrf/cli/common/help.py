"""How the help words an option's default."""


def describe(default: object) -> str:
    """A default as the help shows it: a switch is on or off."""
    if isinstance(default, bool):
        return "on" if default else "off"
    return str(default)
