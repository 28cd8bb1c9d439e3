"""Text that came from a cluster, made safe to show."""


def printable(value: object) -> str:
    """Spells escape codes and line breaks out, so that no terminal or chat obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
