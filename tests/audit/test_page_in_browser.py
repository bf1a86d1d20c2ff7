"""The HTML report as Chromium shows and prints it."""

import base64
import html
import json
import os
import re
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.audit.pages import entries
from tests.rig import needs
from tests.rig.logs import LONG_NAME, adjustment_line, many_jobs, run_lines, standing, write_days

pytestmark = pytest.mark.slow

START = datetime(2027, 1, 1, 12, tzinfo=UTC)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
DARK = "--blink-settings=preferredColorScheme=0"
# The report allows no script, and no window is as narrow as a phone, so it is put in a frame.
FRAME = """<iframe src="report.html" style="width: %dpx; height: 800px; border: 0" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const style = each => this.contentWindow.getComputedStyle(each);
  document.querySelector('pre').textContent = JSON.stringify(%s)"></iframe><pre></pre>"""


def chromium(home, *arguments):
    """The command, which keeps its files in the home."""
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    profile = f"--user-data-dir={home.path / 'profile'}"
    program = ["env", f"HOME={home.path}", needs.program("chromium")]
    return [*program, *FLAGS, *as_root, profile, *arguments]


def print_to_pdf(home, page):
    """Prints with no backgrounds, as the print dialog does and `--print-to-pdf` does not."""
    on_stdio = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh"]
    command = chromium(home, DARK, "--remote-debugging-pipe")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    browser = home.spawn(*on_stdio, *command, **pipes)

    def ask(method, params, **session):
        request = {"id": 1, "method": method, "params": params, **session}
        print(json.dumps(request), end="\0", file=browser.stdin, flush=True)
        while True:
            message = json.loads("".join(iter(lambda: browser.stdout.read(1) or "\0", "\0")))
            if "id" in message:
                return message["result"]

    target = ask("Target.createTarget", {"url": "about:blank"})
    session = ask("Target.attachToTarget", target | {"flatten": True})
    frame = ask("Page.getFrameTree", {}, **session)["frameTree"]["frame"]["id"]
    ask("Page.setDocumentContent", {"frameId": frame, "html": page}, **session)
    pdf = ask("Page.printToPDF", {"printBackground": False}, **session)["data"]
    ask("Browser.close", {})
    browser.communicate(timeout=60)
    return base64.b64decode(pdf)


def output_of(command):
    return subprocess.run(command, check=True, capture_output=True, timeout=120).stdout


def evaluate(home, expression, *flags, width=1200):
    frame = home.path / "frame.html"
    frame.write_text(FRAME % (width, expression))
    flags = *flags, "--allow-file-access-from-files", "--dump-dom"
    dom = output_of(chromium(home, *flags, frame.as_uri()))
    return json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom.decode(), re.DOTALL)[1]))


@pytest.fixture
def report(home):
    """Forty jobs, and each section with a name or a word that is too long for a phone."""
    budget = standing(f"5 USD per day for job '{LONG_NAME}'", "4.2", START + timedelta(30))
    end = {"status": "failed", "error": "x" * 500, "budgets": [budget]}
    calls = [(LONG_NAME, LONG_NAME, 123_456_789)]
    lines = many_jobs(START) + run_lines(LONG_NAME, "f" * 16, START, calls, 10**9, finished=end)
    lines += [adjustment_line(LONG_NAME, "ad", START, LONG_NAME, -1, START, reported=123_456_789)]
    write_days(home, lines)
    path = home.path / "report.html"
    path.write_text(home.cli("audit", "--format=html").stdout)
    return path


def test_with_forty_jobs_the_top_spender_and_the_jump_match_the_json(home, report):
    rows = home.cli("audit", "--by=job,day", "--server=firecrawl", "--json").json
    by_job = Counter()
    for row in rows:
        by_job[row["job"]] += row["usd"]
    [(top, usd)] = by_job.most_common(1)
    jump = max(rows, key=lambda row: row["usd"] / by_job[row["job"]])
    queries = "['h1', '#top-spender dd', '#top-jump dd', '#jobs']"
    shown = evaluate(home, f"{queries}.map(query => all(query)[0].innerText)")
    total, spender, jumped, jobs = (" ".join(text.split()) for text in shown)
    assert total.startswith(f"{by_job.total():.2f} USD")
    assert spender.startswith(f"{top} {usd:.2f} USD")
    assert jumped.startswith(f"{jump['day']} {jump['job']} spent {jump['usd']:.2f} USD")
    assert len(by_job) == 40 and all(job in jobs for job in by_job)


def test_nothing_overflows_sideways_on_a_phone(home, report):
    too_wide = """all('html, body *').filter(each => {
      const box = each.getBoundingClientRect();
      const spills = each.scrollWidth > each.clientWidth + 5 && !each.matches('.day');
      return box.left < 0 || box.right > 390 || (each.clientWidth && spills);
    }).map(each => each.outerHTML.slice(0, 80))"""
    found = evaluate(home, f"[page.documentElement.scrollWidth, {too_wide}]", width=390)
    assert found == [390, []]


@pytest.mark.parametrize("flags", [[], [DARK]], ids=["light", "dark"])
def test_all_text_stands_out_from_its_background(home, report, flags):
    def luminance(colour):
        parts = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05

    pairs = """[...new Set(all('body *').map(each =>
      style(each).color + ' on ' + style(each.closest('section, .answers > div, body')).backgroundColor
    ))]"""
    for pair in evaluate(home, pairs, *flags):
        ink, paper = map(luminance, pair.split(" on "))
        assert (ink / paper if flags else paper / ink) >= 4.5, pair


def test_on_paper_it_has_its_bars_and_every_listed_refusal_and_run_id(home, report):
    pdf = home.path / "report.pdf"
    pdf.write_bytes(print_to_pdf(home, report.read_text()))
    printed = "".join(output_of([needs.program("pdftotext"), "-raw", pdf, "-"]).decode().split())
    listed = entries(report.read_text(), "refusals") + entries(report.read_text(), "runs")
    assert [entry for entry in listed if "".join(entry.split()) not in printed] == []
    refusals = home.cli("audit", "--refusals", "--json").json
    assert len(listed) == 101 and all(each["run"] in printed for each in refusals[-100:])
    picture = output_of([needs.program("pdftoppm"), "-r", "50", "-l", "1", pdf])
    assert picture.count(bytes.fromhex("b4b7bc")) > 2000  # the grey of the other jobs' bars
