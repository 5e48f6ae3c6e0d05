"""Users' names and tokens, made safe to print."""


def printable(text: str) -> str:
    """Control characters are written as Python writes them, so that no terminal obeys them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
