"""A real kube-apiserver judges the manifests. No kubelet runs, so no pod starts."""

import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.rig.home import ROOT, Home, free_port, wait_for

PROGRAMS = Path(os.environ.get("KUBERNETES_PROGRAMS", ""))
MANIFESTS = ROOT / "deploy/kubernetes"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAMS.name, reason="runs only in `make test-kubernetes`"),
]


def start_api_server(home):
    """Start etcd and the API server on loopback, and return the server's URL."""
    store, peer, port = (
        f"http://127.0.0.1:{free_port()}",
        f"http://127.0.0.1:{free_port()}",
        free_port(),
    )
    key = home.path / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True)
    home.spawn(
        PROGRAMS / "etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    )
    home.spawn(
        PROGRAMS / "kube-apiserver",
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={home.path}/certificates",
        f"--token-auth-file={home.write('tokens.csv', 'made-up,tester,1,system:masters')}",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    )
    return f"https://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl in a namespace at the `restricted` level, where a warning is an error."""
    with closing(Home(tmp_path_factory.mktemp("cluster"))) as home:
        home.env = {"HOME": str(home.path)}
        login = [
            f"--server={start_api_server(home)}",
            "--token=made-up",
            "--insecure-skip-tls-verify",
        ]

        def run(*arguments, input=None):
            command = [
                PROGRAMS / "kubectl",
                *login,
                "-n=agents",
                "--warnings-as-errors",
                *arguments,
            ]
            return subprocess.run(
                command, input=input, env=home.env, capture_output=True, text=True
            )

        wait_for(lambda: run("get", "--raw=/readyz").returncode == 0, seconds=120)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        run("create", "namespace", "agents").check_returncode()
        run("label", "namespace", "agents", *levels).check_returncode()
        run("create", "serviceaccount", "default").check_returncode()
        yield run


def create_pod(kubectl, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}, "spec": spec}
    return kubectl("create", "--validate=strict", "-f-", input=json.dumps(pod))


def test_the_manifests_and_their_pods_are_accepted(kubectl):
    applied = kubectl("apply", "--validate=strict", "-k", MANIFESTS, "-o=json")
    assert applied.returncode == 0, applied.stderr
    made = json.loads(applied.stdout)["items"]
    specs = {each["kind"]: each.get("spec") for each in made}
    maps = {each["metadata"]["name"] for each in made if each["kind"] == "ConfigMap"}
    for owner in specs["Deployment"], specs["CronJob"]["jobTemplate"]["spec"]:
        spec = owner["template"]["spec"]
        created = create_pod(kubectl, spec)
        assert created.returncode == 0, created.stderr
        assert {
            each["configMap"]["name"] for each in spec["volumes"] if "configMap" in each
        } == maps


def test_this_server_would_refuse_a_typo_or_a_looser_pod(kubectl):
    spec = yaml.safe_load((MANIFESTS / "daemon.yaml").read_text())["spec"]["template"]["spec"]
    assert "unknown field" in create_pod(kubectl, spec | {"restartPolicies": "Never"}).stderr
    assert "violates PodSecurity" in create_pod(kubectl, spec | {"securityContext": {}}).stderr
