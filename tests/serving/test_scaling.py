import re
import subprocess
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
import yaml

from perfmodel.options.scenario import build_scenario
from perfmodel.serving.files import deploy_files
from perfmodel.serving.fleet import Fleet
from perfmodel.serving.gauges import GAUGES
from perfmodel.serving.scaling import Scalers, autoscaler_objects, schedule_objects
from perfmodel.sim import Autoscaler
from perfmodel.study.case import open_case
from tests.serving.plans import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")

HPA = Autoscaler(12.5, 2, 9)
TRAFFIC = {"preset": "stock", "input_len": 200, "output_len": 20, "request_rate": 2, "duration": "5s"}


def fleet_of(**options):
    return Fleet(open_case(build_scenario(SMALL | TRAFFIC | options)), 2, "round-robin", scales=True)


def objects(text):
    return list(yaml.safe_load_all(text))


def asked_at(spec, minute):
    """As KEDA judges a cron trigger: it is active if its next end comes before its next start."""

    def until(cron):
        minutes, hours = map(int, cron.split()[:2])
        return (60 * hours + minutes - minute - 0.5) % 1440

    crons = [each["metadata"] for each in spec["triggers"]]
    assert crons and all(each["start"] != each["end"] for each in crons)
    active = [int(each["desiredReplicas"]) for each in crons if until(each["end"]) < until(each["start"])]
    return max(spec["minReplicaCount"], *active, 0)


@pytest.mark.parametrize("seed", range(6))
def test_the_cron_triggers_ask_in_each_minute_for_the_most_that_the_orders_do(seed):
    rng = np.random.default_rng(seed)
    times_s = np.sort(rng.choice(86_400, [1, 2, 3, 24, 24, 48][seed], replace=False))
    counts = rng.integers(1, 6, len(times_s))
    scalers = Scalers(
        {}, {"both": list(zip(times_s.tolist(), counts.tolist(), strict=True))}, datetime(2026, 3, 1, 22, 30)
    )
    (scaled,) = objects(schedule_objects(fleet_of(), scalers))
    by_second = np.roll(counts[np.searchsorted(times_s, np.arange(86_400), "right") - 1], 22 * 3600 + 1800)
    by_minute = by_second.reshape(1440, 60).max(axis=1).tolist()
    assert [asked_at(scaled["spec"], minute) for minute in range(1440)] == by_minute


@pytest.mark.parametrize("backend", GAUGES)
def test_the_autoscaler_scales_the_manifest_on_metrics_that_it_has_scraped(backend, tmp_path):
    scalers = Scalers({"both": HPA}, {"both": [(0, 2), (3600, 9)]}, datetime(2026, 3, 1, tzinfo=UTC))
    files = deploy_files(fleet_of(backend=backend), {}, tmp_path, scalers)
    deployment, (scaled, monitor) = objects(files["kubernetes.yaml"])[0], objects(files["autoscaler.yaml"])
    spec, pod = scaled["spec"], deployment["spec"]["template"]
    assert spec["scaleTargetRef"] == {"apiVersion": "apps/v1", "kind": "Deployment", "name": "llm"}
    assert objects(files["schedule.yaml"])[0]["metadata"] == scaled["metadata"]
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (2, 9)
    (trigger,) = spec["triggers"]
    assert (trigger["metricType"], trigger["metadata"]["threshold"]) == ("AverageValue", "12.5")
    assert len(re.findall(rf'sum\({backend}[:_]\w+{{app="llm"}}\)', trigger["metadata"]["query"])) == 2
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    up, down = spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"].values()
    assert (up["stabilizationWindowSeconds"], down["stabilizationWindowSeconds"]) == (0, 300)
    assert [tuple(each.values()) for each in up["policies"]] == [("Percent", 100, 15), ("Pods", 4, 15)]
    assert "preStop" in pod["spec"]["containers"][0]["lifecycle"]
    assert backend != "trtllm" or yaml.safe_load(files["engine.yaml"])["enable_iter_perf_stats"]


def test_each_pool_of_a_split_has_its_own_autoscaler(tmp_path):
    fleet = fleet_of(prefill="replicas=2", decode="replicas=1")
    scalers = Scalers({"prefill": Autoscaler(1.5, 1, 2), "decode": HPA}, {}, None)
    (graph,) = objects(deploy_files(fleet, {}, tmp_path, scalers)["kubernetes.yaml"])
    adapted = [f"llm-{each['name']}" for each in graph["spec"]["components"] if "scalingAdapter" in each]
    specs = [each["spec"] for each in objects(autoscaler_objects(fleet, scalers))]
    assert [each["scaleTargetRef"]["name"] for each in specs] == adapted == ["llm-prefill", "llm-decode"]
    pods = ["llm-prefill-5d9-x", "llm-0-prefill-x", "llm-decode-5d9-x", "llm-frontend-5d9-x"]
    patterns = [re.search('pod=~"(.*?)"', each["triggers"][0]["metadata"]["query"])[1] for each in specs]
    assert [[pod for pod in pods if re.fullmatch(each, pod)] for each in patterns] == [pods[:2], pods[2:3]]


def test_a_replica_drains_until_it_has_no_requests():
    left = [(0, 2), (0, 0)]

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for name, count in zip(GAUGES["vllm"].names, left.pop(0), strict=True):
                self.wfile.write(f'{name}{{engine="0",model_name="a 1"}} {count:.1f}\n'.encode())

    with HTTPServer(("127.0.0.1", 0), Metrics) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        script = GAUGES["vllm"].drain_script(*server.server_address)
        subprocess.run(["sh", "-c", script], check=True, timeout=30)
        server.shutdown()
    assert not left
