import sys
from pathlib import Path

from intarsia.tools.reference import pages

for page, contents in pages().items():
    Path(sys.argv[1], page).write_text(contents, "utf-8")
