"""Steps about teams, whose pods have the label `team`."""

from pytest_bdd import parsers, then, when

from gpudra.steps import Cluster, Gpu


def gpus_of(cluster: Cluster, team: str) -> set[Gpu]:
    return {gpu for pod in cluster.pods() if pod.labels.get("team") == team for gpu in pod.gpus}


@then(parsers.re(r'team "(?P<team>[^"]+)" holds at most (?P<most>\d+) GPUs?'), converters={"most": int})
def holds_at_most(cluster: Cluster, team: str, most: int) -> None:
    """A GPU counts once, however many of the team's pods share it."""

    def check() -> None:
        held = len(gpus_of(cluster, team))
        assert held <= most, f"team {team} holds {held} GPUs"

    cluster.eventually(check)


@when(parsers.parse('the GPUs of team "{team}" fall off the bus'))
def lose_gpus(cluster: Cluster, team: str) -> None:
    for gpu in gpus_of(cluster, team):
        cluster.inject_xid(gpu, 79)
