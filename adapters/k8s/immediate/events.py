"""The controller's Events: those of an agent, and one more for templates."""

from adapters.k8s.api import CLAIM_TEMPLATE, POD, Api
from adapters.k8s.events import EventReporter, _Warning
from core.claims import Ref
from core.immediate.notices import idle_template


class ControllerEvents(EventReporter):
    def __init__(self, api: Api) -> None:
        super().__init__(api, node_name="")

    def note_if_idle(self, template: Ref) -> None:
        pods = self._api.find(POD, template.namespace)
        sources = (entry for pod in pods for entry in pod["spec"].get("resourceClaims") or ())
        if not any(entry.get("resourceClaimTemplateName") == template.name for entry in sources):
            self._queue(_Warning(CLAIM_TEMPLATE, template, idle_template(template)))
