"""The zip archive that `torch.save` writes."""

import zipfile
from typing import IO

from neurodet import limits
from neurodet.errors import NeurodetError


def check_archive(file: IO[bytes]) -> None:
    """Refuse what is not a whole `torch.save` file. PyTorch itself does not look at checksums."""
    if not zipfile.is_zipfile(file):
        raise ValueError("it is truncated, or is not a file of PyTorch 1.6 or newer")
    archive = zipfile.ZipFile(file)
    entries = archive.infolist()
    limits.check("its size in bytes", sum(e.file_size for e in entries), limits.FILE_BYTES)
    # `torch.load` would hand a TorchScript archive to its interpreter.
    if any(entry.filename.endswith("constants.pkl") for entry in entries):
        raise NeurodetError("it is a TorchScript program; use the checkpoint it was traced from")
    # PyTorch can be told to write no checksums, and then leaves them all zero.
    if any(entry.CRC for entry in entries) and (entry := archive.testzip()):
        raise NeurodetError(f"it is damaged: {entry} fails its checksum; get another copy")
    file.seek(0)
