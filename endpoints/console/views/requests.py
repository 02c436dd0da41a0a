"""An endpoint's request log."""

from endpoints.console.pages import Context, Done
from endpoints.console.views.endpoints import EndpointPage
from endpoints.services import request_log

SHOWN_BYTES = 4000


class Requests(EndpointPage):
    template, tab = "console/requests.html", "requests"

    def context(self) -> Context:
        rows = self.endpoint.requests.order_by("-pk")
        return {
            "page": self.paged(rows, "verb", "status", "deployed_model_id"),
            "most": SHOWN_BYTES,
        }

    def do_enable(self) -> Done:
        self.update(predict_request_response_logging_config={"enabled": True})
        return Done("Its requests are logged from now on.")

    def do_clear(self) -> Done:
        request_log.clear(self.endpoint)
        return Done("The log is empty.")
