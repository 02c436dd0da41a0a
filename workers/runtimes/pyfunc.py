"""An MLflow model of a flavour that only MLflow can run."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workers.runtimes.base import LibraryRuntime
from workers.runtimes.sklearn import EstimatorRuntime


def load(path: Path, threads: int) -> LibraryRuntime:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow.pyfunc

    return PyfuncRuntime(mlflow.pyfunc.load_model(str(path.parent)), threads)


class PyfuncRuntime(EstimatorRuntime):
    name = "mlflow"

    def __init__(self, model: Any, threads: int) -> None:
        super().__init__(model, threads)
        self.signature = replace(self.signature, methods={"predict": ()})

    def _call(self, method: str, rows: Any) -> Any:
        answer = self.model.predict(rows)
        return answer.to_dict("records") if hasattr(answer, "columns") else answer
