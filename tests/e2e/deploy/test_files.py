import json
import os
import re
import shutil
import subprocess
import sys
from base64 import b64encode
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
import yaml

from meshbroker.config.load import load
from tests.e2e.auth.helpers import Authority, add_tls
from tests.support.mesh import Mesh
from tests.support.paths import ROOT
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S, wait_until

DEPLOY = ROOT / "deploy"


def run(program, *arguments, **options):
    if not shutil.which(program):
        pytest.skip(f"needs {program} on PATH")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_systemd_understands_the_unit_and_rates_it_well_confined(tmp_path):
    unit = tmp_path / "meshbroker.service"
    unit.write_text(
        (DEPLOY / unit.name).read_text().replace("/opt/meshbroker/bin/meshbroker", sys.executable)
    )
    # A misspelt key is only a warning, which names the file.
    assert unit.name not in run("systemd-analyze", "verify", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_each_alert_fires_when_it_should_and_not_on_a_near_miss():
    run("promtool", "test", "rules", DEPLOY / "alerts.test.yml")
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", (DEPLOY / "alerts.test.yml").read_text()))


def test_a_node_serves_every_metric_and_label_that_the_alerts_the_dashboard_and_the_scaler_use(tmp_path):
    with Mesh(tmp_path) as mesh:
        far, near = mesh.node("far"), mesh.node("near", federated=["orders"])
        near.config["http"] = {"listen": f"{HOST}:{mesh.free_port()}"}
        add_tls(mesh, near, Authority(tmp_path / "authority").issue("near"))
        near.add_upstream(far)
        near.add("routes", name="archive", url=far.url)
        far.add_upstream(near, exchanges=["events"])
        for node in (far, near):
            node.add("exchanges", name="events")
        mesh.start()

        def scrape():
            url = f"http://{near.config['http']['listen']}/metrics"
            login = {"Authorization": f"Basic {b64encode(b'guest:guest').decode()}"}
            with urlopen(Request(url, headers=login), timeout=TIMEOUT_S) as response:
                return dict(re.findall(r"^(\w+)(.*)", response.read().decode(), re.MULTILINE))

        rules = (DEPLOY / "alerts.yml").read_text()
        queries = _queries()
        used = set(re.findall(r"meshbroker_\w+", " ".join([rules, *queries])))
        wait_until(lambda: used <= scrape().keys(), "every metric")
        served = scrape()
    for rule in yaml.safe_load(rules)["groups"][0]["rules"]:
        labels = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) - {"instance"}
        for metric in re.findall(r"meshbroker_\w+", rule["expr"]):
            assert labels <= set(re.findall(r'(\w+)="', served[metric])), rule["alert"]
    for query in queries:
        named = re.findall(r'(?:by \(|\{\{|, )(\w+)(?=[,)}])|(\w+)=~?"', query)
        labels = {"".join(each) for each in named} - {"instance"}
        metrics = re.findall(r"meshbroker_\w+", query)
        assert metrics, query
        for metric in metrics:
            assert labels <= set(re.findall(r'(\w+)="', served[metric])), query


def _queries():
    """The dashboard's, each with its legend, and the scaler's."""
    dashboard = json.loads((DEPLOY / "grafana.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    [trigger] = yaml.safe_load((DEPLOY / "keda.yaml").read_text())["spec"]["triggers"]
    return [
        *(f"{target['expr']} {target['legendFormat']}" for target in targets),
        *(each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"),
        trigger["metadata"]["query"],
    ]


def test_dead_letters_that_no_queue_takes_show_in_their_alert_s_metric(tmp_path):
    arguments = {
        "x-message-ttl": 0,
        "x-dead-letter-exchange": "missing",
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    }
    with Mesh(tmp_path) as mesh:
        node = mesh.node("a").serve_http().start()
        node.publish(node.declare("jobs", arguments), [b"1", b"2"])
        series = "meshbroker_queue_dead_letters_waiting", "jobs", "/"
        wait_until(lambda: node.api.metrics()[series] == 2, "the dead letters to be counted")


def test_the_health_check_fails_with_the_node_and_not_with_a_neighbour(tmp_path):
    check = re.search(r"^HEALTHCHECK .* CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1]
    environment = os.environ | {"PATH": str(Path(sys.executable).parent)}

    def is_healthy():
        return subprocess.call(check, shell=True, cwd=tmp_path / "near", env=environment, timeout=60) == 0

    with Mesh(tmp_path) as mesh:
        near = mesh.node("near")
        near.config["http"] = {"listen": f"{HOST}:{mesh.free_port()}"}
        near.add_upstream(mesh.node("never-started"))
        near.start()
        assert is_healthy()
        near.kill()
        assert not is_healthy()


def test_the_compose_file_mounts_and_publishes_what_its_init_step_writes(tmp_path):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    command = [word.replace("/etc/meshbroker", str(tmp_path)) for word in services.pop("init")["command"]]
    run(sys.executable, "-m", "meshbroker", *command)
    assert len(services) == 3
    for name, service in services.items():
        files, data, shared = service["volumes"]
        for link in ("mesh.toml", "teams"):
            target = os.path.normpath(files["target"] / (tmp_path / name / link).readlink())
            assert target == f"{shared['target']}/{link}"
            assert (tmp_path / shared["volume"]["subpath"] / link).exists()
        node = load(tmp_path / files["volume"]["subpath"] / "node.toml")
        assert node.node.name == name
        assert node.node.data_dir.is_relative_to(data.split(":")[1])
        published = [f"0.0.0.0:{ports.split(':')[2]}" for ports in service["ports"]]
        assert published == [str(node.tls.listen), str(node.http.listen)]
        assert {(each.url[0].host, each.url[0].port, each.url[0].tls) for each in node.upstreams} == {
            (other, node.tls.listen.port, True) for other in services.keys() - {name}
        }
