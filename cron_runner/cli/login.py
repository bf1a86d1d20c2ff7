"""`login` and `logout`, for servers whose OAuth needs a person."""

import os
import shutil
import sys
import threading
import webbrowser
from collections.abc import Iterable

import anyio
import click

from cron_runner.cli import common
from cron_runner.cli.home import complete_job, open_home
from cron_runner.cli.output import warn
from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home
from cron_runner.config.parse.nodes import Node
from cron_runner.config.plan import server_resolver
from cron_runner.config.schema.jobs import Job
from cron_runner.config.schema.servers import Server, login_dir
from cron_runner.entry import open_state
from cron_runner.redaction import printable
from cron_runner.servers.launch import ServerError
from cron_runner.servers.login import Visit, log_in, revoke
from cron_runner.spend.spelling import suggestion


@click.command()
@click.argument("name", metavar="SERVER")
@click.option(
    "--job",
    shell_complete=complete_job,
    help="The job whose server is meant, if jobs give the name different URLs.",
)
@common.home_option
def login(name: str, job: str | None) -> None:
    """Log in to a server with `auth: oauth`, in a browser on this machine or any other."""
    home = open_home(require_jobs=True)
    with open_state(home):
        server = _choose(home, name, job)
        try:
            is_lasting = anyio.run(log_in, server, home.variables.secrets, _guide)
        except ServerError as error:
            message = home.variables.secrets.scrub(f"no login to '{name}' was made: {error}")
            raise common.Failure(message, 1) from None
    click.echo(printable(f"Logged in to '{name}'."))
    if not is_lasting:
        warn(
            "the issuer gave no refresh token, so this login ends when its token expires; "
            "some want `offline_access` in `oauth.scope`"
        )


@click.command()
@click.argument("name", metavar="SERVER")
@common.home_option
def logout(name: str) -> None:
    """Forget a server's login, and ask its issuer to revoke the tokens."""
    home = open_home(require_jobs=True)
    with open_state(home):
        folder = login_dir(home.state_dir, name)
        if not (name and folder.exists()):
            click.echo(printable(f"There is no login to '{name}'."))
            return
        servers, _, _ = _find(home, name, [None, *home.jobs()])
        is_revoked = anyio.run(revoke, servers, home.variables.secrets)
        shutil.rmtree(folder)  # with the logins for any URL that the server had before
    click.echo(printable(f"Logged out of '{name}'."))
    if not is_revoked:
        warn("the issuer did not confirm that it revoked the tokens; you can do so on its site")


def _choose(home: Home, name: str, job: str | None) -> Server:
    """Return the one server of this name that needs a login, or raise `ConfigError`."""
    servers, errors, names = _find(home, name, [home.job(job)] if job else [None, *home.jobs()])
    by_url = {each.entry.url: each for each in reversed(servers) if each.entry.needs_login}
    if len(by_url) == 1:
        return by_url.popitem()[1]
    if by_url:
        message = f"jobs give '{name}' different URLs; say which is meant, with --job JOB"
    elif errors:
        raise errors[0]
    elif not servers:
        message = f"has no server '{name}' that is enabled{suggestion(name, names - {name})}"
    elif any(each.entry.auth == "oauth" and each.entry.url for each in servers):
        message = f"'{name}' has a `client_secret`, so it needs no login"
    else:
        message = f"'{name}' has no login; that needs a `url` and `auth: oauth`"
    raise ConfigError.at(Place(home.path), message)


def _find(
    home: Home, name: str, jobs: Iterable[Job | None]
) -> tuple[list[Server], list[ConfigError], set[str]]:
    """Return the server as each job has it, the errors in it, and the names of all servers.

    None stands for config.yaml alone.
    """
    servers, errors, names = [], [], set[str]()
    for job in jobs:
        wanted = job.node["mcp_servers"] if job else Node(None, home.node.place)
        try:
            selection = home.catalog.select(wanted, server_resolver(home, job))
        except ConfigError as error:
            errors.append(error)
            continue
        names |= {*selection.servers, *selection.skipped}
        if name in selection.servers:
            servers.append(selection.servers[name])
        elif name in selection.skipped:
            errors.append(selection.skipped[name])
    if home.catalog.problems:  # such as an included file that cannot be read
        errors.append(ConfigError(*home.catalog.problems))
    return servers, errors, names


async def _guide(visit: Visit) -> None:
    """Show the address, and take the redirect if the user pastes it."""
    click.echo(f"Open this address in a browser:\n\n{printable(visit.address)}\n")
    click.echo(
        "On another machine, the browser ends at a page that does not load. "
        "Paste that page's address here."
    )
    if _has_browser():  # some do not return until they are closed
        threading.Thread(target=webbrowser.open, args=[visit.listener], daemon=True).start()
    while sys.stdin and (line := await _read_line()):
        if not line.strip():
            continue
        if await visit.come_back(line):
            return
        click.echo("That is not where this login ended. Paste the whole address, with its state=.")


async def _read_line() -> str:
    line = await anyio.to_thread.run_sync(sys.stdin.buffer.readline, abandon_on_cancel=True)
    return line.decode(errors="replace")


def _has_browser() -> bool:
    """Whether one can be opened. A text browser would take over the terminal."""
    if os.environ.get("BROWSER"):
        return True
    has_screen = sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ})
    return has_screen and "SSH_CONNECTION" not in os.environ
