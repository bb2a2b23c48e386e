"""Headless Chromium, kept off the network."""

import os
import shutil
import subprocess
import tempfile

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --hide-scrollbars"
).split()


def browse(page, *options, dark=False):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}", *options]
        flags += [f"--blink-settings=preferredColorScheme={int(not dark)}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        env = {"HOME": profile, "PATH": os.defpath}
        done = subprocess.run([CHROMIUM, *flags, page.as_uri()], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout
