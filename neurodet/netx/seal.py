"""A checksum over every byte of a file, kept inside it."""

import hashlib

MARK = b"neurodet sha256 "
BLANK = MARK + b"0" * 64
"""What a file holds in place of its seal while the checksum is taken."""


def sealed(content: bytes) -> bytes:
    return content.replace(BLANK, MARK + hashlib.sha256(content).hexdigest().encode(), 1)


def intact(content: bytes) -> bool | None:
    """Whether a file is as it was sealed, or None if it has no seal."""
    if (start := content.find(MARK)) < 0:
        return None
    return content == sealed(content[:start] + BLANK + content[start + len(BLANK) :])
