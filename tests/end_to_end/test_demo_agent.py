"""The second demo: a script agent that is refused through both endpoints."""

from decimal import Decimal

from tests.rig.home import ROOT


def test_init_writes_a_script_agent_that_is_refused_a_tool_and_then_its_model(home):
    home.cli("init", home.path)
    demo = (home.path / "jobs/demo-agent.yaml").read_text()
    assert demo.endswith((ROOT / "jobs/demo-agent.yaml").read_text())
    billed = demo.replace("    tool_costs", "    env: {DEMO_BILL: bill}\n    tool_costs")
    home.write("jobs/demo-agent.yaml", billed)
    run = home.run("demo-agent")
    assert run.code == 3
    assert (home.path / "work/demo-agent/bill").read_text().split() == ["20"] * 3
    assert [each["server"] for each in run.named("call_refused")] == ["renders", "model"]
    assert run.end["spend"]["model"]["spent"] == Decimal("0.03")
    assert "HTTP 402" in run.stdout
    assert len(run.events) == len(run.stderr.splitlines())
