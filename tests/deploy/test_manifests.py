"""The manifests and the dashboard, against Kubernetes's schemas and a running server."""

import json
import os
import re
import subprocess
import time
from types import SimpleNamespace

import kubernetes_validate
import pytest
import yaml
from support.draining import assert_drains
from support.paths import QUIRE, ROOT
from support.ranks import FLAGS, assert_all_end, processes_in, write_config
from support.server import NAMELESS_MODEL, TIMEOUT, run_quire, wait_until

DEPLOY = ROOT / "deploy"
OBJECTS = [each for path in sorted(DEPLOY.glob("kubernetes/*.yaml")) for each in yaml.safe_load_all(path.read_text())]
CUSTOM = {"LeaderWorkerSet", "InferencePool"}  # Their own schemas are in no package.


def spec_of(kind):
    [found] = [each["spec"] for each in OBJECTS if each["kind"] == kind]
    return found


GROUP = spec_of("LeaderWorkerSet")["leaderWorkerTemplate"]
SERVING_PODS = [spec_of("Deployment")["template"], GROUP["leaderTemplate"]]


def validate(manifest):
    kubernetes_validate.validate(manifest, "1.34", strict=True)


def test_built_in_objects_and_every_pod_fit_their_schemas():
    def as_object(pod):
        return {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}, "template": pod}

    for manifest in OBJECTS:
        if manifest["kind"] not in CUSTOM:
            validate(manifest)
    validate(as_object(GROUP["leaderTemplate"]))
    validate(as_object(GROUP["workerTemplate"]))
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(as_object(GROUP["workerTemplate"] | {"misspelt": 1}))


def test_each_service_and_the_pool_lead_to_a_serving_pods_port():
    pool = spec_of("InferencePool")
    routes = [(pool["selector"]["matchLabels"], pool["targetPorts"][0]["number"])]
    services = [each["spec"] for each in OBJECTS if each["kind"] == "Service"]
    routes += [(service["selector"], service["ports"][0]["targetPort"]) for service in services]
    for selector, target in routes:
        pods = [*SERVING_PODS, GROUP["workerTemplate"]]
        [pod] = [pod for pod in pods if selector.items() <= pod["metadata"]["labels"].items()]
        [container] = pod["spec"]["containers"]
        [port] = container["ports"]
        assert target in port.values() and f"--port={port['containerPort']}" in container["args"]


@pytest.mark.parametrize("pod", SERVING_PODS, ids=["Deployment", "LeaderWorkerSet"])
def test_a_pods_flags_probes_and_grace_suit_the_server(pod, scripted_server):
    [container] = pod["spec"]["containers"]
    flags = [word for word in container["args"] if word.startswith("--")]
    assert "no MODEL" in run_quire("serve", *NAMELESS_MODEL, *flags).stderr
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
        assert scripted_server.request("GET", container[probe]["httpGet"]["path"]).status_code == 200
    draining = int(dict(flag.split("=") for flag in flags).get("--shutdown-timeout", 25))
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pause + draining + 5 <= pod["spec"]["terminationGracePeriodSeconds"]


def test_the_leaders_script_drains_at_sigterm(tmp_path):
    """As a group of one pod with two ranks, which needs no SSH."""
    [container] = GROUP["leaderTemplate"]["spec"]["containers"]
    command = [word.replace("/tmp/", f"{tmp_path}/").replace("/ssh/", f"{tmp_path}/") for word in container["command"]]
    (tmp_path / "key.pub").write_text("key")
    variables = {"GPUS": "2", "LWS_GROUP_SIZE": "1", "HF_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_plm": "isolated"}
    variables["PATH"] = f"{QUIRE.parent}:{os.environ['PATH']}"
    log = tmp_path / "log"
    with log.open("w") as output:
        arguments = [write_config(tmp_path), *FLAGS, "--device=cpu", "--port=0"]
        pod = subprocess.Popen([*command, *arguments], stderr=output, env=os.environ | variables)
    try:
        wait_until(lambda: pod.poll() is not None or " try: " in log.read_text())
        assert pod.poll() is None, log.read_text()
        port = int(re.search(r" try: curl http://127.0.0.1:(\d+)", log.read_text())[1])
        assert_drains(SimpleNamespace(address=("127.0.0.1", port)), pod.terminate)
        assert pod.wait(TIMEOUT) == 0, log.read_text()
        assert_all_end(processes_in(log.read_text()), time.monotonic())
    finally:
        pod.terminate()


def test_systemd_signals_only_rank_0_and_waits_for_it():
    unit = dict(re.findall(r"^(\w+)=(.*)$", (ROOT / "packaging/quire.service").read_text(), re.MULTILINE))
    [default] = re.findall(r"(?s)--shutdown-timeout .*?\((\d+)\)", run_quire("serve", "--help").stdout)
    assert unit["KillMode"] == "mixed" and int(default) + 5 <= int(unit["TimeoutStopSec"])


def test_the_dashboard_reads_only_metrics_and_labels_that_are_exported(scripted_server):
    samples = re.findall(r"^(vllm:\w+)\{(.*)\}", scripted_server.request("GET", "/metrics").text, re.MULTILINE)
    labels_of = {name: {"instance", *re.findall(r'(\w+)="', labels)} for name, labels in samples}
    panels = json.loads((DEPLOY / "grafana/quire.json").read_text())["panels"]
    assert len(panels) > 10
    for target in [target for panel in panels for target in panel["targets"]]:
        names = re.findall(r"vllm:\w+", target["expr"])
        labels = re.findall(r"(?:by \(|\{)(\w+)", target["expr"] + target["legendFormat"])
        assert names and all(set(labels) <= labels_of[name] for name in names), target
