"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """With control codes, and the bytes of a file name that is not Unicode, spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
