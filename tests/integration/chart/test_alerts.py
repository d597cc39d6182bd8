"""The alert rules, judged by Prometheus's own tool. test_installed.py holds them to an agent's metrics."""

from pathlib import Path

import pytest

from tests.support.cluster.chart import CHART
from tests.support.cluster.fixtures import require_node
from tests.support.cluster.promtool import promtool


@pytest.fixture(autouse=True)
def _on_a_machine_that_can_fetch_promtool():
    require_node()


def test_the_rules_are_valid():
    assert "SUCCESS" in promtool("check", "rules", "--lint-fatal", CHART / "alerts.yaml")


def test_the_rules_fire_for_lasting_faults_only():
    assert "SUCCESS" in promtool("test", "rules", Path(__file__).with_name("alert_cases.yaml"))
