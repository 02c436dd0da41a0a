"""What XGBoost's and LightGBM's models have in common when they stand alone."""

from abc import abstractmethod
from typing import Any

from msgspec.structs import replace

from workers.errors import Unservable
from workers.runtimes.sklearn import EstimatorRuntime
from workers.signature import Signature


class BoosterRuntime(EstimatorRuntime):
    """A bare booster or its wrapper. It is given a matrix, with each category as its code."""

    def __init__(self, model: Any, booster: Any, threads: int) -> None:
        self.booster = booster
        self.threads = threads
        super().__init__(model, threads)
        self.signature = replace(self.signature, rounds=(0, self._rounds()[0]))

    @abstractmethod
    def _rounds(self) -> tuple[int, int]:
        """How many rounds answer by default, and how many there are."""

    def _check_overrides(self, signature: Signature) -> None:
        first, end = signature.rounds or (0, 0)
        if not first < end <= (total := self._rounds()[1]) and total:
            raise Unservable(f"`rounds` must lie within the model's own, [0, {total}].")

    def _frame_names(self, names: list[Any] | None) -> None:
        return None
