"""Opens a page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

from kit.needs import needs_program

needs_chromium = needs_program("chromium", "chromium")
_FLAGS = """--headless --disable-quic --no-first-run --disable-background-networking --no-proxy-server
    --disable-component-update --disable-sync --window-size=1400,900""".split()  # noqa: SIM905
_BEFORE = """<script>const problems = [];
addEventListener("error", (event) => problems.push(event.message));
addEventListener("securitypolicyviolation", (event) => problems.push(event.blockedURI));</script>"""
_AFTER = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent);
const seen = {};
%s</script><script>document.body.innerHTML = "<pre id=seen></pre>";
document.getElementById("seen").textContent = JSON.stringify([problems, seen]);</script>"""


def chromium_command(profile):
    """Starts a Chromium that can look up no host, and so reaches only files and the tests' own servers."""
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # It does not start otherwise.
    no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return [shutil.which("chromium"), *_FLAGS, no_hosts, *as_root, f"--user-data-dir={profile}"]


def visit(page, script):
    """Runs `script` in the loaded page, and gives what it put in `seen`. Any error in the page fails."""
    probed = page.with_suffix(".probed.html")
    probed.write_text(page.read_text("utf-8").replace("<body>", "<body>" + _BEFORE, 1) + _AFTER % script, "utf-8")
    command = [*chromium_command(page.parent / "profile"), "--disable-gpu", "--dump-dom"]
    done = subprocess.run([*command, probed.as_uri()], capture_output=True, encoding="utf-8", timeout=180, check=True)
    problems, seen = json.loads(html.unescape(re.search('<pre id="seen">(.*)</pre>', done.stdout, re.S)[1]))
    assert problems == []
    return seen
