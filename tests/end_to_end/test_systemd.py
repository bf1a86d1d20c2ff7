"""Generated units, by systemd's own analysis."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.rig.home import IMAGE, ROOT, steps
from tests.rig.needs import program
from tests.rig.ready_made import SCRIPTS, ready_made

ODD_NAME = '-50% "off" $HOME é'


def analyze(*arguments):
    return subprocess.run(
        [program("systemd-analyze"), *map(str, arguments)], capture_output=True, text=True
    )


def assert_sound(folder):
    verdict = analyze("verify", "--recursive-errors=no", "--man=no", *folder.iterdir())
    assert verdict.returncode == 0
    assert verdict.stderr == ""
    for service in folder.glob("*.service"):
        report = analyze("security", "--offline=true", service).stdout
        assert float(re.search(r"exposure level for .*: (\d+\.\d)", report)[1]) <= 2.0


@pytest.mark.parametrize("flags", [[], ["--user"], ["--daemon"]])
def test_units_are_valid_and_hardened(home, tmp_path, flags):
    home.job(steps=steps(IMAGE), schedule="30 2 13 * fri", timezone="Europe/Berlin")
    home.job(ODD_NAME, steps=steps(IMAGE), schedule="every 90m")
    home.job("off", steps=steps(IMAGE), schedule="@daily", enabled=False)
    assert home.cli("systemd", "generate", tmp_path / "units", *flags).code == 0
    assert len(list(tmp_path.glob("units/*"))) == (1 if "--daemon" in flags else 4)
    assert_sound(tmp_path / "units")


def test_a_unit_finds_the_shells_commands_and_holds_no_secret(home, tmp_path):
    uvx = home.write("tools/uvx", f'#!/bin/sh\nexec {home.vendor()["command"]} "$@"')
    uvx.chmod(0o755)
    home.env |= {"PATH": f"{uvx.parent}:{home.env['PATH']}", "SHELL_KEY": "sk-from-the-shell"}
    home.write(".env", "FILE_KEY=sk-from-the-file")
    shop = home.vendor(command="uvx", env={"A": "${SHELL_KEY}", "B": "${FILE_KEY}"})
    home.job(shop=shop, steps=steps(IMAGE), schedule="* * * * *", timeout="1h")
    home.cli("systemd", "generate", tmp_path)
    unit = (tmp_path / "cron-runner-job.service").read_text()
    assert "sk-from" not in unit and re.findall("LoadCredential=(.*):", unit) == ["SHELL_KEY"]
    assert int(re.search(r"TimeoutStartSec=(\d+)", unit)[1]) > 3600
    environment = dict(re.findall(r'^Environment="?(\w+)=([^"\n]*)', unit, re.MULTILINE))
    environment["CREDENTIALS_DIRECTORY"] = str(home.write("credentials/SHELL_KEY", "sk-1").parent)
    command = re.search("ExecStart=(.*)", unit)[1].split()
    run = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True)
    assert run.returncode == 0
    assert len(home.bill) == 1
    assert home.logged("timer_stale") == []


def test_installing_again_brings_the_units_in_line_with_the_jobs(home, tmp_path):
    """With a stand-in for systemctl, which records what it is asked."""
    home.write("tools/systemctl", f'#!/bin/sh\necho "$@" >> {tmp_path}/asked').chmod(0o755)
    home.env |= {
        "PATH": f"{home.path}/tools:{home.env['PATH']}",
        "XDG_CONFIG_HOME": str(tmp_path),
        "KEY": "sk-1234",
    }
    units = tmp_path / "systemd/user"
    home.job("kept", shop=home.vendor(env={"K": "${KEY}"}), steps=steps(IMAGE), schedule="@daily")
    dropped = home.job("dropped", steps=steps(IMAGE), schedule="@daily")
    assert home.cli("systemd", "install", "--user").code == 0
    [credential] = tmp_path.glob("cron-runner/*/KEY")
    assert credential.read_text() == "sk-1234"
    assert credential.stat().st_mode & 0o777 == 0o600
    (units / "cron-runner-foreign.timer").write_text("# Someone else's")
    dropped.unlink()
    home.job("kept", shop=home.vendor(env={"K": "${KEY}"}), steps=steps(IMAGE), schedule="@hourly")
    assert home.cli("check").stderr.count("stale") == 2
    del home.env["KEY"]
    assert home.cli("systemd", "install", "--user").stderr == ""
    assert "stale" not in home.cli("check").stderr
    assert "LoadCredential=KEY" in (units / "cron-runner-kept.service").read_text()
    asked = (tmp_path / "asked").read_text()
    assert (
        "--user disable --now -- cron-runner-dropped.timer" in asked
        and "restart -- cron-runner-kept.timer" in asked
    )
    home.cli("systemd", "uninstall", "--user")
    assert [path.name for path in units.iterdir()] == ["cron-runner-foreign.timer"]


def test_install_leaves_out_what_the_host_cannot_give_and_carries_the_proxy(home, tmp_path):
    """With stand-ins for systemd's commands, on a host that has no user namespaces."""
    refuse = 'case "$*" in *PrivateUsers=*|*CapabilityBoundingSet=*) exit 218;; esac'
    for name, script in ("systemctl", "true"), ("systemd-run", refuse):
        home.write(f"tools/{name}", f"#!/bin/sh\n{script}").chmod(0o755)
    home.env |= {"PATH": f"{home.path}/tools:{home.env['PATH']}", "XDG_CONFIG_HOME": str(tmp_path)}
    home.env |= {"HTTPS_PROXY": "http://ann:pa$$word@127.0.0.1:9", "SSL_CERT_FILE": "/etc/ca.pem"}
    home.job(steps=steps(IMAGE), schedule="@daily")
    said = home.cli("systemd", "install", "--user").stderr
    assert said.endswith(": PrivateUsers, CapabilityBoundingSet\n")
    unit = (tmp_path / "systemd/user/cron-runner-job.service").read_text()
    assert not re.search("^(PrivateUsers|CapabilityBoundingSet)=", unit, re.MULTILINE)
    assert "\nNoNewPrivileges=yes" in unit and "\nEnvironment=SSL_CERT_FILE=/etc/ca.pem" in unit
    private = Path(re.search("EnvironmentFile=(.*)", unit)[1])
    assert "word@" not in unit and private.stat().st_mode & 0o777 == 0o600
    assert private.read_text() == "HTTPS_PROXY='http://ann:pa$$word@127.0.0.1:9'\n"
    assert "stale" not in home.cli("check").stderr


def test_the_ready_made_units_are_what_the_generator_writes(tmp_path):
    assert {path.name: path.read_text() for path in (ROOT / "systemd").iterdir()} == ready_made(), (
        "run `make units`"
    )
    for name, text in ready_made().items():
        (tmp_path / name).write_text(re.sub(rf"{SCRIPTS}/\S+", "/bin/true", text))
    assert_sound(tmp_path)
