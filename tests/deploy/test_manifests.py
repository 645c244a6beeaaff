"""The manifests and the dashboard, against Kubernetes's schemas and a running server."""

import json
import re

import kubernetes_validate
import pytest
import yaml
from support.paths import ROOT
from support.server import run_quire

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
    assert "no MODEL" in run_quire("serve", *flags).stderr
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
        assert scripted_server.request("GET", container[probe]["httpGet"]["path"]).status_code == 200
    draining = int(dict(flag.split("=") for flag in flags).get("--shutdown-timeout", 0))
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pause + draining < pod["spec"]["terminationGracePeriodSeconds"]


def test_the_dashboard_reads_only_metrics_and_labels_that_are_exported(scripted_server):
    samples = re.findall(r"^(vllm:\w+)\{(.*)\}", scripted_server.request("GET", "/metrics").text, re.MULTILINE)
    labels_of = {name: {"instance", *re.findall(r'(\w+)="', labels)} for name, labels in samples}
    panels = json.loads((DEPLOY / "grafana/quire.json").read_text())["panels"]
    assert len(panels) > 10
    for target in [target for panel in panels for target in panel["targets"]]:
        names = re.findall(r"vllm:\w+", target["expr"])
        labels = re.findall(r"(?:by \(|\{)(\w+)", target["expr"] + target["legendFormat"])
        assert names and all(set(labels) <= labels_of[name] for name in names), target
