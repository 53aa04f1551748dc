"""A real Prometheus scrapes the proxy, and runs every query of examples/monitoring."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlencode

import pytest
import yaml
from samples import Job, lay_out, numbered

from harness import REPOSITORY, Client, Proxy, clean_env, free_port, wait_until

EXAMPLES = REPOSITORY / "examples/monitoring"
ALERTS = {
    rule["alert"]: rule
    for rule in yaml.safe_load((EXAMPLES / "alerts.yml").read_text())["groups"][0]["rules"]
}
PANELS = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for panel in json.loads((EXAMPLES / "grafana.json").read_text())["panels"]
}
JOB = 'a "job",\\ named} oddly'

# For each alert, series in which it must fire, in the notation of `promtool test rules`.
DURATION = "awning_request_duration_seconds_bucket"
TROUBLES = {
    "AwningDown": {'up{job="awning"}': "0x30"},
    "AwningErrors": {
        'awning_requests_total{status="200"}': "0+100x30",
        'awning_requests_total{status="503"}': "0+2x30",
    },
    "AwningBucketDown": {
        'awning_bucket_up{bucket="down"}': "1x20 0x10",
        'awning_bucket_up{bucket="back"}': "0x25 1x5",
    },
    "AwningSlowReads": {
        DURATION + '{op="GetObject",le="1"}': "0+98x30",
        DURATION + '{op="GetObject",le="10"}': "0+100x30",
        DURATION + '{op="GetObject",le="+Inf"}': "0+100x30",
    },
    "AwningRefusesConnections": {"awning_connections_refused_total": "0x25 1x5"},
    "AwningPolicyFailed": {'awning_policy_faults_total{kind="trap"}': "0x25 1x5"},
    "AwningLossesIgnored": {
        'awning_importance_samples_total{outcome="accepted"}': "0+100x30",
        'awning_importance_samples_total{outcome="ignored"}': "0+12x30",
    },
    "AwningTrainerWaits": {'awning_job_wait_seconds{exported_job="a"}': "0+40x30"},
    "AwningSamplesFail": {"awning_batch_failures_total": "0+1x30"},
    "AwningDiskErrors": {'awning_disk_errors_total{kind="checksum"}': "0x25 1x5"},
    "AwningWithoutLease": {"awning_cluster_leased": "1x25 0x5"},
    "AwningPeersFail": {"awning_peer_failures_total": "0+1x30"},
}


def promtool(*arguments, text=""):
    run = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@contextmanager
def prometheus_for(proxy, folder):
    """Runs the example's configuration, only faster and on other ports. Yields a query function."""
    config = yaml.safe_load((EXAMPLES / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(EXAMPLES / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [Client(proxy.admin_url).host]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    client = Client(f"http://127.0.0.1:{free_port()}")
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def query(expression, **options):
        reply = client.request("GET", "/api/v1/query?" + urlencode({"query": expression} | options))
        return reply.ok().json()["data"]["result"]

    def is_ready():
        assert process.poll() is None, "Prometheus exited"
        with suppress(ConnectionError):
            return client.request("GET", "/-/ready").status == 200

    command = ["prometheus", *flags, f"--web.listen-address={client.host}"]
    with subprocess.Popen(command, cwd=folder, env=clean_env()) as process:
        try:
            wait_until(is_ready, "Prometheus to start")
            yield query
        finally:
            process.kill()


def scrape_after(query, moment):
    """The time of a later scrape that saw the whole job."""
    whole = "sum(awning_importance_samples_total) == 128"
    found = wait_until(lambda: query(f"timestamp(up) > {moment} and on() {whole}"), "a scrape")
    return found[0]["value"][1]


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A proxy with every optional metric, and a Prometheus that saw it before and after a job."""
    root, folder = (tmp_path_factory.mktemp(name) for name in ("origin", "monitoring"))
    flags = {"disk_dir": folder / "disk", "disk": "8MiB", "access_log": folder / "access.log"}
    with (
        Proxy(root, admin_token="secret", bucket=f"own={root}", **flags) as proxy,
        prometheus_for(proxy, folder) as query,
    ):
        wait_until(lambda: query("up == 1"), "the first scrape")
        proxy.admin("PUT", "/policy/shadow", {"name": "lru"}).ok()
        job = Job(proxy.s3, lay_out(root, numbered(64)), job=JOB)
        for epoch in range(2):
            job.train(epoch)
        # A rate needs two scrapes. A later one may time out and blank every series, so all queries
        # ask about the moment of the second.
        moment = 0
        for _ in range(2):
            moment = scrape_after(query, moment)
        yield proxy, partial(query, time=moment)


def test_promtool_accepts_the_metrics_and_the_configuration(watched, serve, root):
    for proxy in (watched[0], serve(root)):
        promtool("check", "metrics", text=proxy.metrics().text)
    promtool("check", "config", EXAMPLES / "prometheus.yml")


def test_prometheus_holds_what_the_proxy_counted(watched):
    _, query = watched
    assert query("sum(awning_reads_total)")[0]["value"][1] == "128"
    [epoch] = query('awning_job_epoch{exported_job!=""}')
    assert (epoch["metric"]["exported_job"], epoch["value"][1]) == (JOB, "1")


@pytest.mark.parametrize("title", PANELS)
def test_a_grafana_panel_has_data(watched, title):
    for expression in PANELS[title]:
        filled = re.sub(r"\$__\w+", "5m", expression).replace("$instance", ".*")
        values = [series["value"][1] for series in watched[1](filled)]
        assert values, filled
        assert "NaN" not in values, filled


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_reads_real_metrics(watched, name):
    _, query = watched
    expression = ALERTS[name]["expr"]
    metrics = re.findall(r"\bawning_\w+|\bup\{.*?\}", expression)
    assert metrics
    for metric in metrics:
        assert query(metric), metric


# A loaded machine may truly be slow, or miss a scrape.
@pytest.mark.parametrize("name", sorted(set(ALERTS) - {"AwningSlowReads", "AwningDown"}))
def test_an_alert_is_quiet_while_all_is_well(watched, name):
    _, query = watched
    assert query(ALERTS[name]["expr"]) == []


def test_each_alert_fires_in_its_own_trouble_and_no_other(tmp_path):
    def case(name):
        series = [{"series": it, "values": values} for it, values in TROUBLES[name].items()]
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "30m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}],
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}

    tests = {"rule_files": [str(EXAMPLES / "alerts.yml")], "tests": list(map(case, ALERTS))}
    (tmp_path / "tests.yml").write_text(yaml.safe_dump(tests))
    promtool("test", "rules", tmp_path / "tests.yml")
