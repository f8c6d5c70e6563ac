"""Other people's text, made harmless for a terminal."""


def escaped(text: str, keep: str = "") -> str:
    """Spell out each character that is not printable and not in `keep`, as Python does."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)
