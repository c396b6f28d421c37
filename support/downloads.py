"""What a download that went wrong leaves in place of the file."""

import re
from collections.abc import Mapping

HEAD_BYTES = 256

_COMPLAINTS: Mapping[bytes, str] = {
    rb"\Z": "is empty. Download or export it again",
    rb"version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull`, or download the file itself",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head)": "is a web page, not a model. Download the raw file instead",
}


def failed_download(head: bytes) -> str | None:
    """What to say after the name of a file that starts so, if it is one."""
    return next((complaint for pattern, complaint in _COMPLAINTS.items() if re.match(pattern, head)), None)
