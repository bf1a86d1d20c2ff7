"""A QEMU guest with no network, and one disk that lasts from boot to boot.

Killing QEMU loses all that the guest's kernel had not yet written. What the kernel had handed to
the disk survives, so this does not stand for a drive that loses its own cache.
"""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.power import jobs
from tests.rig.home import ROOT, parse

GUEST_PYTHON = "3.11"
PATIENCE_SECONDS = 300


class Machine:
    def __init__(self, guest, source, folder):
        """`guest` is built if it is empty, and otherwise only read. All else goes in `folder`."""
        self._guest = guest
        self._folder = folder
        self._qemu = None
        if not (guest / "root.img").exists():
            _run(Path(__file__).with_name("build-guest"), guest)
        payload = folder / "payload"
        _install(source, payload)
        _run("mke2fs", "-q", "-t", "ext4", "-d", payload, folder / "payload.img", "1G")
        _run("mke2fs", "-q", "-t", "ext4", "-b", "4096", folder / "state.img", "1G")

    @property
    def bill(self):
        """What the vendor and the model have received in this boot."""
        return self._read("bill")

    @property
    def reports(self):
        return self._read("reports")

    @contextmanager
    def boot(self, slot):
        """The power is cut at the end of the block."""
        for port in "console", "bill", "reports":
            (self._folder / port).write_text("")
        self._qemu = subprocess.Popen(self._command(slot), stdin=subprocess.DEVNULL)
        try:
            yield
        finally:
            self._qemu.kill()
            self._qemu.wait()

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self._qemu.poll() is not None or time.monotonic() > deadline:
                console = (self._folder / "console").read_text(errors="replace")
                sys.exit(f"The guest stopped or hung. Its console:\n{console}")
            time.sleep(0.01)

    def _read(self, port):
        whole_lines = (self._folder / port).read_text().rpartition("\n")[0]
        return parse(whole_lines)

    def _command(self, slot):
        init = [
            "mount -t tmpfs tmp /tmp",
            f"mount -o ro /dev/vdb {jobs.PAYLOAD}",
            f"mount /dev/vdc {Path(jobs.HOME).parent}",
            f"cd {jobs.PAYLOAD}",
            f"exec /usr/bin/python3 -m tests.power.guest {slot}",
        ]
        kernel = "root=/dev/vda ro fastboot console=ttyS0 quiet panic=-1 mitigations=off"
        kernel += f' init=/bin/sh -- -c "{" && ".join(init)}"'
        command = ["qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-no-reboot"]
        command += ["-nodefaults", "-display", "none", "-nic", "none"]
        command += ["-kernel", self._guest / "vmlinuz", "-append", kernel]
        command += ["-initrd", self._guest / "initrd"]
        # NVMe would need no initrd, but under QEMU 7.2 it stalled for minutes.
        for disk in (
            f"{self._guest}/root.img,readonly=on",
            f"{self._folder}/payload.img,readonly=on",
            f"{self._folder}/state.img",
        ):
            command += ["-drive", f"if=virtio,format=raw,file={disk}"]
        for port in "console", "bill", "reports":
            command += ["-serial", f"file:{self._folder / port}"]
        return command


def _install(source, payload):
    """pip's compiled files serve the guest only if this Python is the same version as its own."""
    pip = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
    _run(*pip, "wheel", "--no-deps", "--wheel-dir", payload, source)
    for_guest = "--python-version", GUEST_PYTHON, "--only-binary", ":all:"
    _run(*pip, "install", *for_guest, "--target", payload / "site", *payload.glob("*.whl"))
    for name in "tests/power", "tests/rig":
        shutil.copytree(ROOT / name, payload / name)


def _run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
