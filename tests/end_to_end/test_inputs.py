"""`inputs`, `output`, `--json` and `--wait`."""

import pytest

from tests.rig.agent import shell
from tests.rig.home import IMAGE, image, steps, wait_for

HOSTILE = '{{ 7*7 }} {% x ${HOME} $(touch pwned) `id` "it\'s" ../../up\nnext'


def test_an_input_stays_text_in_the_prompt_the_steps_the_shell_and_the_path(home, scripted):
    model = scripted("Done.")
    shared = {
        "inputs": {"topic": None},
        "output": "out/{{ topic }}/x.md",
        "precheck": 'printf %s "$CRON_RUNNER_INPUT_TOPIC"',
    }
    home.job("talk", prompt="On {{ topic }}.", model=model.entry(), **shared)
    home.job("buy", steps=steps(image(prompt="{{ topic }}")), **shared)
    assert [home.run(job, "--input", f"topic={HOSTILE}").code for job in ("talk", "buy")] == [0, 0]
    assert model.requests[0]["messages"][1]["content"].count(HOSTILE) == 2
    assert home.bill[0]["arguments"] == {"prompt": HOSTILE}
    [folder] = (home.path / "work/talk/out").iterdir()
    assert (folder / "x.md").read_text() == "Done.\n"
    assert not [*home.path.rglob("pwned")]


@pytest.mark.parametrize(
    ("value", "name"), [("..", "%2E./x"), ("/etc/a", "%2Fetc%2Fa/x"), ("", "x"), ("~", "~/x")]
)
def test_no_value_leads_the_output_out_of_its_folder(home, value, name):
    home.job(inputs={"to": "a"}, output="{{ to }}/x", steps=steps(IMAGE))
    result = home.run("job", "--input", f"to={value}", "--json").json
    assert result["files"] == [str(home.path / "work/job" / name)]


def test_a_link_that_a_server_leaves_cannot_lead_the_output_into_the_jobs(home):
    link = ("create_image", {"shell": "ln -s ../../jobs out"})
    home.job(output="out/new.yaml", steps=steps(link))
    assert "cannot be written" in home.run().end["error"]
    assert not (home.path / "jobs/new.yaml").exists()


def test_an_output_that_cannot_be_written_fails_before_any_spend(home):
    home.job(output="${workspaceFolder}/jobs/{{ date }}.yaml", steps=steps(IMAGE))
    assert (home.run().code, home.bill) == (2, [])


@pytest.mark.parametrize("answer", ["[SILENT]", "[FAILED] No."])
def test_a_silent_or_failed_answer_leaves_the_last_output(home, answer):
    last = home.write("work/job/report.md", "Yesterday.")
    home.job(output="report.md", agent=shell(f"echo '{answer}'"))
    home.run()
    assert last.read_text() == "Yesterday."


def test_a_batchs_output_with_no_item_in_its_name_has_every_answer(home):
    home.job(
        for_each=["a", "b"], output="all.md", agent=shell('echo "Saw $CRON_RUNNER_INPUT_ITEM"')
    )
    assert home.run().code == 0
    assert (home.path / "work/job/all.md").read_text() == "== a ==\nSaw a\n\n== b ==\nSaw b\n\n"


def test_two_items_never_share_an_output(home):
    home.job(for_each=["a", "A"], output="{{ item | lower }}.md", steps=steps(IMAGE))
    assert (home.run().code, len(home.bill)) == (1, 1)


def test_braces_stay_text_in_a_job_with_no_inputs(home):
    home.job(steps=steps(image(prompt="{{ x }} {% y")))
    assert home.run().code == 0
    assert home.bill[0]["arguments"] == {"prompt": "{{ x }} {% y"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [([], "--input topic=VALUE"), (["--input", "topik=a"], "`topic`"), (["--input", "a"], "NAME=")],
)
def test_a_missing_or_unknown_input_is_an_error_before_any_spend(home, flags, words):
    home.job(inputs={"topic": None}, steps=steps(IMAGE))
    run = home.run("job", *flags)
    assert (run.code, home.bill) == (2, [])
    assert words in run.stderr
    assert home.cli("check").code == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "inputs: {topic: a}\nprompt: >\n  One\n  two\n  {{ topik }}\n",
            ":5: prompt: `topik` is not",
        ),
        ("inputs: {a: b}\nprompt: |\n  One\n  {% if a\n", ":4: prompt: is no template"),
        ("for_each: [{url: a}]\nprompt: See {{ item.uri }}\n", "no `uri`; did you mean `url`"),
        ("for_each: [a]\nprompt: See {{ item.title }}\n", "has no column `title`"),
        ("inputs: {a: }\nschedule: '@daily'\nprompt: x\n", ":1: inputs.a: has no value; a timer"),
        ("for_each: wanted.txt\nprompt: x\n", "{file: NAME}"),
        ("for_each:\nprompt: x\n", "for_each: is empty"),
        ("for_each: {file: gone.txt}\nprompt: x\n", "there is no file"),
        ("for_each: [a]\nprompt: {{ item }}\n", "quote a value that starts with {{"),
        ("for_each: [a]\nprompt: x\noutput: {{ item }}.md\n", "quote a value that starts with {{"),
        ("once: true\nprompt: x\n", "add `for_each`"),
        ("prompt: x\nbudgets: [{limit: 1, per: item}]\n", "add `for_each`"),
    ],
)
def test_check_names_the_line_of_a_mistake(home, text, expected):
    home.write("jobs/job.yaml", f"{text}model: ollama/m\nmcp_servers: []\n")
    [error] = home.cli("check", "--json").json["errors"]
    assert expected in error


def test_a_continued_run_keeps_its_inputs(home):
    calls = [image(prompt=f"{{{{ topic }}}} {number}") for number in range(6)]
    home.job(inputs={"topic": "tea"}, steps=steps(*calls), tags={"team": "growth"})
    first = home.run("job", "--input", "topic=figs", "--json")
    assert first.named("run_started")[0]["tags"] == {"team": "growth"}
    assert first.json["spend"]["shop"]["spent"] == 100
    assert [each["reason"] for each in first.json["refusals"]] == ["spend_limit"]
    assert home.run(*first.json["continue"].split()[1:]).code == 0
    assert home.bill[-1]["arguments"] == {"prompt": "figs 5"}


def test_wait_queues_behind_a_live_run(home):
    home.job(steps=steps(home.held_call()))
    first = home.start("job")
    wait_for(lambda: home.bill)
    second = home.start("job", "--wait")
    assert home.run("job", "--json").json["status"] == "skipped"
    home.release()
    assert [home.finish(each).code for each in (first, second)] == [0, 0]
    assert len(home.logged("run_finished", status="skipped")) == 1


def test_context_from_passes_a_refused_runs_answer_as_partial(home, scripted):
    model = scripted("Done.")
    home.job("first", steps=steps(*[IMAGE] * 6))
    home.job(context_from="first", model=model.entry())
    assert [home.run("first").code, home.run().code] == [3, 0]
    context = model.requests[0]["messages"][1]["content"]
    assert "(partial:" in context and "5. shop/create_image: done" in context
