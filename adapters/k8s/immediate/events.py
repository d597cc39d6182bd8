"""The controller's Events, and what it must know to send the one about a template."""

from adapters.k8s.api import CLAIM_TEMPLATE, POD, Api
from adapters.k8s.events import EventReporter, _Warning
from core.claims import Ref
from core.problems import Problem


class ControllerEvents(EventReporter):
    def __init__(self, api: Api) -> None:
        super().__init__(api, node_name="")

    def warn_template(self, template: Ref, problem: Problem) -> None:
        self._queue(_Warning(CLAIM_TEMPLATE, template, problem))


class ApiClaimTemplates:
    def __init__(self, api: Api) -> None:
        self._api = api

    def is_used(self, template: Ref) -> bool:
        pods = self._api.find(POD, template.namespace)
        sources = (entry for pod in pods for entry in pod["spec"].get("resourceClaims") or ())
        return any(entry.get("resourceClaimTemplateName") == template.name for entry in sources)
