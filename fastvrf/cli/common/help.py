"""How the help words an option's default."""


def describe(default: object) -> str:
    """Word an option's default for the help. A switch is on or off."""
    if isinstance(default, bool):
        return "on" if default else "off"
    return str(default)
