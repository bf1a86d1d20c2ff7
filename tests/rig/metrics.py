"""Reads Prometheus text, from the command or from a daemon."""

import http.client
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.rig.home import free_port, is_listening, wait_for


class Metrics:
    def __init__(self, text):
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        """The value of the one sample that has these labels, or None."""
        found = [
            sample.value
            for sample in self.samples
            if sample.name == f"cron_runner_{name}" and labels.items() <= sample.labels.items()
        ]
        assert len(found) <= 1
        return found[0] if found else None


def metrics_of(home):
    outcome = home.cli("metrics")
    assert outcome.code == 0, outcome.stderr
    return Metrics(outcome.stdout)


def listening_daemon(home):
    port = free_port()
    daemon = home.serve("--listen", port)
    wait_for(lambda: is_listening(port))
    return daemon, port


def get(port, path, method="GET"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
