"""Whether a rollout's candidate should go on to its next step."""

import math
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct, field

from endpoints.policies.differences import FORM, Differences
from endpoints.policies.traffic import Split

LATENCY_SLACK_S = 0.01
"""Less than this is never too slow, whatever its ratio."""

PATIENCE_S = 5.0
MAX_SLOW_SHARE = 0.25
MAX_LABEL_SHIFT = 0.6
"""The share of one label's rows that may change. Two swapped labels among many hardly show in the
whole."""

LEAST_TO_CONDEMN = 20
"""The fewest replies that can fail a step. Fewer can differ widely by chance."""

_UNCOMPARED = (
    "None of its answers could be compared with the current model's. To judge it by errors and "
    "latency alone, set --max-difference (maxDifference) to 1."
)

_CONFIDENCE = 2.58
"""Standard deviations, for 99%."""


class Rules(Struct, rename="camel", frozen=True):
    steps: tuple[int, ...] = (0, 10, 50)
    """The candidate's percent of the traffic that it is to take over. At 0 it only shadows."""
    step_seconds: int = 10
    min_samples: int = 30
    step_timeout_seconds: int = 600
    max_difference: float = 0.2
    max_error_rate: float = 0.01
    """Above the current model's."""
    max_latency_ratio: float = 2.0
    mirror_rate: int = 100
    """The most requests a second that each gateway repeats to the candidate."""
    shadow: bool = False
    """It stays at 0, and a person decides."""
    undeploy_current: bool = False


class Calls(Struct):
    count: int = 0
    errors: int = 0
    seconds: float = 0
    failures: int = 0
    """Those of the errors that cannot be the caller's."""

    def add(self, status: int, seconds: float) -> None:
        self.count += 1
        self.errors += status >= 400
        self.failures += status >= 500
        self.seconds += seconds

    def merge(self, other: "Calls") -> None:
        self.count += other.count
        self.errors += other.errors
        self.failures += other.failures
        self.seconds += other.seconds


class Tally(Struct):
    """What gateways saw during one step."""

    current: Calls = field(default_factory=Calls)
    candidate: Calls = field(default_factory=Calls)
    mirrored: Calls = field(default_factory=Calls)
    """The candidate's answers to repeats of requests that the current model had answered."""
    sent: int = 0
    """How many repeats were sent, answered or not."""
    timed: int = 0
    """The repeats that did not wait behind callers, so that their time is a fair measure."""
    slow: int = 0
    """Those of the timed ones that took too long."""
    last_error: str = ""
    differences: Differences = field(default_factory=Differences)

    def merge(self, other: "Tally") -> None:
        self.current.merge(other.current)
        self.candidate.merge(other.candidate)
        self.mirrored.merge(other.mirrored)
        self.sent += other.sent
        self.timed += other.timed
        self.slow += other.slow
        self.last_error = other.last_error or self.last_error
        self.differences.merge(other.differences)


class Verdict(StrEnum):
    PASS = "pass"
    WAIT = "wait"
    FAIL = "fail"


class _Check(NamedTuple):
    """A measured share, which should be within a limit, and what to say if it is not."""

    share: float
    samples: int
    limit: float
    finding: str

    @property
    def is_certain(self) -> bool:
        """Whether the low end of its Wilson interval is past the limit too."""
        share, n, z = self.share, self.samples, _CONFIDENCE
        margin = z * math.sqrt(n * share * (1 - share) + z * z / 4)
        return (n * share + z * z / 2 - margin) / (n + z * z) > self.limit


def judge(rules: Rules, step: int, tally: Tally, elapsed_s: float) -> tuple[Verdict, str]:
    """The verdict on a step so far, and why."""
    doubts = [check for check in _checks(rules, tally) if check.share > check.limit]
    findings = [check.finding for check in doubts if check.is_certain]
    if rules.shadow:
        return Verdict.WAIT, findings[0] if findings else "It is only shadowing."
    if findings:
        return Verdict.FAIL, findings[0]
    samples = _samples(rules, step, tally)
    if tally.sent and not tally.mirrored.count:
        lack = "It has answered none of the requests that were repeated to it."
    elif samples < rules.min_samples:
        lack = f"It has had {samples} of the {rules.min_samples} requests that a step needs."
    elif doubts:
        lack = f"{doubts[0].finding} That may yet be chance."
    elif rules.min_samples and _is_blind(rules, step, tally):
        lack = _UNCOMPARED
        if samples >= LEAST_TO_CONDEMN and elapsed_s >= rules.step_seconds:
            return Verdict.FAIL, lack
    else:
        is_early = elapsed_s < rules.step_seconds
        return (Verdict.WAIT, "All is well so far.") if is_early else (Verdict.PASS, "")
    if elapsed_s > max(rules.step_timeout_seconds, rules.step_seconds):
        return Verdict.FAIL, f"A step had no verdict in {rules.step_timeout_seconds} s. {lack}"
    return Verdict.WAIT, lack


def is_untried(rules: Rules, step: int, tally: Tally) -> bool:
    """Whether a rollout that waits for no samples leaves its first step with too few to judge."""
    is_judged = rules.max_difference < 1
    is_scant = _samples(rules, step, tally) < LEAST_TO_CONDEMN or not tally.differences.replies
    return is_judged and step == 0 and not rules.min_samples and is_scant


def _is_blind(rules: Rules, step: int, tally: Tally) -> bool:
    """Whether answers are to be judged, and none has been. A later step follows one that had."""
    return rules.max_difference < 1 and step == 0 and not tally.differences.replies


def _samples(rules: Rules, step: int, tally: Tally) -> int:
    """The requests that count towards `min_samples`."""
    if not rules.steps[step]:
        # Streams and invoked routes are never repeated, so shadowing can say nothing of them.
        return tally.mirrored.count if tally.sent else tally.current.count
    if tally.sent and 0 not in rules.steps:  # No earlier step has compared its answers.
        return tally.mirrored.count
    return tally.mirrored.count + tally.candidate.count


def _error_rates(tally: Tally) -> tuple[float, float]:
    calls = tally.candidate.count + tally.mirrored.count
    errors = tally.candidate.errors + tally.mirrored.errors
    return tally.current.errors / max(1, tally.current.count), errors / max(1, calls)


def _checks(rules: Rules, tally: Tally) -> Iterator[_Check]:
    # Callers' mistakes and departures fall on both models alike, but are never repeated.
    current = tally.current
    for calls, usual in ((tally.candidate, current.errors), (tally.mirrored, current.failures)):
        ours, theirs = usual / max(1, current.count), calls.errors / max(1, calls.count)
        finding = (
            f"It failed {theirs:.1%} of requests, against {ours:.1%}. One got: {tally.last_error}"
        )
        yield _Check(theirs, calls.count, ours + rules.max_error_rate, finding)

    differences = tally.differences
    replies = _if_enough(differences.replies)
    difference, output = differences.largest()
    finding = (
        f"{difference:.0%} of its replies have another form than the current model's."
        if output == FORM
        else f"Its answers differ by {difference:.2f} in {output}; the limit is "
        f"{rules.max_difference:g}."
    )
    yield _Check(difference, replies, rules.max_difference, finding)
    for labels in differences.labels.values():
        for label, given, changed in labels.by_label():
            finding = f"It changed the label {label} in {changed:,} of {given:,} rows."
            limit = max(MAX_LABEL_SHIFT, rules.max_difference)
            if (check := _Check(changed / given, min(given, replies), limit, finding)).is_certain:
                yield check  # A doubt about a rare label could never be settled.

    slow = tally.slow / max(1, tally.timed)
    finding = f"It took over {rules.max_latency_ratio:g} times as long for {slow:.0%} of requests."
    yield _Check(slow, _if_enough(tally.timed), MAX_SLOW_SHARE, finding)


def _if_enough(samples: int) -> int:
    """A check with no samples can raise a doubt, but never be certain."""
    return samples if samples >= LEAST_TO_CONDEMN else 0


def patience_s(rules: Rules, current_s: float) -> float:
    """How long a repeat is waited for. It is far past too slow, and leaves time to wake."""
    return PATIENCE_S + 4 * rules.max_latency_ratio * current_s


def is_slow(rules: Rules, current_s: float, candidate_s: float) -> bool:
    return candidate_s > current_s * rules.max_latency_ratio + LATENCY_SLACK_S


def evidence(tally: Tally) -> dict[str, Any]:
    """What is kept of a step."""

    def mean_ms(*sides: Calls) -> float | None:
        count = sum(calls.count for calls in sides)
        return round(sum(calls.seconds for calls in sides) / count * 1000, 3) if count else None

    ours, theirs = _error_rates(tally)
    difference, output = tally.differences.largest()
    return {
        "current": {
            "requests": tally.current.count,
            "errorRate": ours,
            "meanMs": mean_ms(tally.current),
        },
        "candidate": {
            "requests": tally.candidate.count,
            "mirrored": tally.mirrored.count,
            "errorRate": theirs,
            "meanMs": mean_ms(tally.candidate, tally.mirrored),
        },
        "compared": tally.differences.replies,
        "difference": difference if tally.differences.replies else None,
        "differenceIn": output if difference else "",
    }


def split_at(before: Split, current: str, candidate: str, percent: int) -> Split:
    """The candidate has that percent of what the current model had. Any others keep theirs."""
    taken = math.ceil(before.get(current, 0) * percent / 100)
    return before | {
        current: before.get(current, 0) - taken,
        candidate: before.get(candidate, 0) + taken,
    }
