"""A checksum over every byte of a file, kept inside it."""

import hashlib

MARK = b"neurodet sha256 "
BLANK = MARK + b"0" * 64
"""What a file holds in place of its seal while the checksum is taken."""


def sealed(content: bytes) -> bytes:
    return content.replace(BLANK, MARK + hashlib.sha256(content).hexdigest().encode(), 1)


def intact(content: bytes) -> bool:
    """Whether a file has a seal, and is as it was sealed."""
    before, mark, rest = content.partition(MARK)
    return bool(mark) and content == sealed(before + BLANK + rest[len(BLANK) - len(MARK) :])
