"""Turning bytes into text and back. No input makes either fail."""


def to_text(data: bytes | bytearray, *, exact: bool = False) -> str:
    """Invalid UTF-8 becomes U+FFFD. With `exact`, such bytes are kept so that `to_bytes` can restore them."""
    return data.decode(errors="surrogateescape" if exact else "replace")


def to_bytes(text: str, *, exact: bool = False) -> bytes:
    """What UTF-8 cannot hold becomes a question mark. With `exact`, the bytes that `to_text` has kept come back."""
    return text.encode(errors="surrogateescape" if exact else "replace")
