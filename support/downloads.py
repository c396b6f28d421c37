"""Recognizes what a failed download leaves in place of a file."""

import re
from collections.abc import Mapping

HEAD_BYTES = 256

_COMPLAINTS: Mapping[bytes, str] = {
    rb"\Z": "is empty. Download or export it again",
    rb"version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull`, or download the file itself",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head)": "is a web page, not a model. Download the raw file instead",
}


def failed_download(head: bytes) -> str | None:
    """Returns a complaint to follow the file's name if its first bytes show a failed download, or else None."""
    return next((complaint for pattern, complaint in _COMPLAINTS.items() if re.match(pattern, head)), None)
