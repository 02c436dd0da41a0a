"""Rollouts. A call starts or ends one, and `advance` takes it from step to step."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from msgspec import convert, to_builtins
from msgspec.structs import replace

from endpoints.errors import ApiError, Code, failed_precondition, not_found
from endpoints.models import DeployedModel, Endpoint, Operation, Rollout
from endpoints.names import Parent, VersionName
from endpoints.policies import rollouts, signatures, traffic
from endpoints.policies.rollouts import Rules, Tally, Verdict
from endpoints.services import audit, deployments, edits, endpoints, operations, revisions

ROLLOUTS_KEPT = 100
"""For each endpoint."""

UNATTENDED = Rules(min_samples=0)
"""For a rollout that nobody watches. A quiet endpoint must not hold it up, so with too few requests
to judge by, the candidate need only take the same inputs."""

State = Rollout.State
_INHERITED = (*DeployedModel.SCALING, "target_replicas", "machine_type", "memory_limit_mb")


def active() -> QuerySet[Rollout]:
    return Rollout.objects.filter(state__in=Rollout.ACTIVE)


def find(endpoint: Endpoint, rollout_id: str) -> Rollout:
    if not (rollout := endpoint.rollouts.filter(rollout_id=rollout_id).first()):
        raise not_found(f"Rollout {rollout_id} of {endpoint.name}")
    return rollout


def start(
    parent: Parent,
    endpoint_id: str,
    api_version: str,
    *,
    version_name: VersionName,
    values: Mapping[str, Any],
    replaces: str,
    rules: Rules,
) -> Rollout:
    """The candidate inherits the settings of the model that it replaces, but for `values`.

    That model is the one whose id is `replaces`, or else the one with most traffic.
    """
    with revisions.change():
        endpoint = endpoints.find(parent, endpoint_id)
        if running := active().filter(endpoint=endpoint).first():
            raise failed_precondition(f"{running.name} has not ended: promote it, or roll it back.")
        current = deployments.find(endpoint, replaces or _busiest(endpoint))
        inherited = {field: getattr(current, field) for field in _INHERITED}
        operation = deployments.deploy(
            parent,
            endpoint_id,
            api_version,
            version_name=version_name,
            values=inherited | dict(values),
            split={},
        )
        candidate = operation.deployed_model
        assert candidate is not None
        rollout = endpoint.rollouts.create(
            operation=operation,
            current_id=current.deployed_model_id,
            current_version=current.version.name,
            candidate_id=candidate.deployed_model_id,
            candidate_version=candidate.version.name,
            asked_rules=to_builtins(replace(rules, steps=(0,)) if rules.shadow else rules),
            reason="The candidate is starting.",
        )
        audit.record("StartRollout", rollout.name, **rollout.asked_rules)
        old = endpoint.rollouts.order_by("-pk").values_list("pk", flat=True)[ROLLOUTS_KEPT:]
        Rollout.objects.filter(pk__in=list(old)).delete()
    return rollout


def _busiest(endpoint: Endpoint) -> str:
    if not (shares := traffic.shares(endpoint.traffic_split)):
        raise failed_precondition(
            f"Nothing takes traffic on {endpoint.name} to compare with: deploy the model instead."
        )
    return max(shares, key=shares.__getitem__)


def add_tally(rollout_pk: int, step: int, tally: Tally) -> None:
    """Add what a gateway has seen, unless that step is over."""
    with transaction.atomic():
        rows = Rollout.objects.filter(pk=rollout_pk, step=step, state=State.RUNNING)
        if rollout := rows.select_for_update().first():
            (total := convert(rollout.tally, Tally)).merge(tally)
            rows.update(tally=to_builtins(total))


def promote(rollout: Rollout) -> None:
    with revisions.routing_change():
        rollout = _still_active(rollout)
        if rollout.state != State.RUNNING:
            raise failed_precondition("The candidate has not started yet.")
        if interference := _interference(rollout):
            raise failed_precondition(interference)
        _promote(rollout, f"It was promoted by {audit.actor.get()}.")


def roll_back(rollout: Rollout) -> None:
    with revisions.routing_change():
        _roll_back(_still_active(rollout), f"It was rolled back by {audit.actor.get()}.")


def _still_active(rollout: Rollout) -> Rollout:
    if not (found := active().filter(pk=rollout.pk).first()):
        raise failed_precondition(f"{rollout.name} has ended.")
    return found


def undo(parent: Parent, endpoint_id: str) -> Endpoint:
    """Roll back the rollout that is running, or else the last change that moved traffic."""
    with revisions.routing_change():
        endpoint = endpoints.find(parent, endpoint_id)
        if running := active().filter(endpoint=endpoint).first():
            _roll_back(running, f"It was undone by {audit.actor.get()}.")
            return running.endpoint
        if not (earlier := traffic.shares(endpoint.previous_split)):
            raise failed_precondition("There is no earlier traffic split to go back to.")
        if gone := earlier.keys() - (serving := set(endpoint.serving_ids())):
            raise failed_precondition(
                f"Deployed model {min(gone)} had the traffic, and is undeployed: deploy it again."
            )
        audit.record("Undo", endpoint.name, trafficSplit=earlier, before=endpoint.traffic_split)
        endpoints.set_split(endpoint, dict.fromkeys(sorted(serving), 0) | earlier)
    return endpoint


def advance(rollout: Rollout) -> None:
    """It is judged first outside a change, since nearly always there is nothing to do."""
    verdict, reason = _judge(rollout)
    if verdict is Verdict.WAIT:
        if reason != rollout.reason:
            active().filter(pk=rollout.pk).update(reason=reason)
        return
    with revisions.change():
        if not (fresh := active().filter(pk=rollout.pk).first()):
            return
        match _judge(fresh):
            case Verdict.FAIL, reason:
                _roll_back(fresh, reason)
            case Verdict.PASS, _ if fresh.state == State.DEPLOYING:
                fresh.state, fresh.split_before = State.RUNNING, fresh.endpoint.traffic_split
                _enter(fresh, 0)
            case Verdict.PASS, _ if fresh.step + 1 < len(fresh.rules.steps):
                _keep_evidence(fresh, Verdict.PASS)
                _enter(fresh, fresh.step + 1)
            case Verdict.PASS, _:
                _promote(fresh, _how_it_passed(fresh))


def _judge(rollout: Rollout) -> tuple[Verdict, str]:
    if rollout.state == State.DEPLOYING:
        if rollout.candidate_id in rollout.endpoint.serving_ids():
            return (Verdict.FAIL, why) if (why := _interference(rollout)) else (Verdict.PASS, "")
        if rollout.operation and not rollout.operation.done:
            return Verdict.WAIT, rollout.reason
        cause = rollout.operation.error_message if rollout.operation else ""
        return Verdict.FAIL, "The candidate did not start. " + cause.partition("\n")[0]
    if interference := _interference(rollout):
        return Verdict.FAIL, interference
    rules, tally = rollout.rules, convert(rollout.tally, Tally)
    verdict, reason = rollouts.judge(rules, rollout.step, tally, _step_seconds(rollout))
    if verdict is Verdict.PASS and rollouts.is_untried(rules, rollout.step, tally):
        current, candidate = (
            deployments.find(rollout.endpoint, key).version.signature
            for key in (rollout.current_id, rollout.candidate_id)
        )
        if change := signatures.breaking_change(current, candidate):
            return Verdict.FAIL, f"{change} If that is meant, deploy it without a rollout."
    return verdict, reason


def _step_seconds(rollout: Rollout) -> float:
    return (timezone.now() - (rollout.step_time or rollout.create_time)).total_seconds()


def _how_it_passed(rollout: Rollout) -> str:
    steps = [*rollout.evidence, step_so_far(rollout, Verdict.PASS)]
    if any(step["compared"] for step in steps):
        return "It passed every step."
    if any(step["candidate"]["requests"] or step["candidate"]["mirrored"] for step in steps):
        return "It passed every step on errors and latency alone: no answers could be compared."
    return "It passed every step, with no request to compare its answers on."


def _interference(rollout: Rollout) -> str:
    """How a person's change to the endpoint has crossed the rollout, which then ends. Or ""."""
    if gone := {rollout.current_id, rollout.candidate_id} - set(rollout.endpoint.serving_ids()):
        return f"Deployed model {min(gone)} was undeployed."
    if rollout.state == State.RUNNING and not rollout.rules.shadow:
        return "" if _has_its_split(rollout) else "The traffic split was changed meanwhile."
    has_traffic = rollout.endpoint.traffic_split.get(rollout.current_id)
    return (
        "" if has_traffic else f"Deployed model {rollout.current_id} has no traffic to take over."
    )


def _split_at(rollout: Rollout, percent: int) -> traffic.Split:
    before = rollout.endpoint.traffic_split if rollout.rules.shadow else rollout.split_before
    return rollouts.split_at(before, rollout.current_id, rollout.candidate_id, percent)


def _has_its_split(rollout: Rollout) -> bool:
    own = _split_at(rollout, rollout.rules.steps[rollout.step])
    return traffic.shares(own) == traffic.shares(rollout.endpoint.traffic_split)


def _route(rollout: Rollout, percent: int, **more: Any) -> None:
    serving = rollout.endpoint.serving_ids()
    split = {key: share for key, share in _split_at(rollout, percent).items() if key in serving}
    edits.assign(rollout.endpoint, {"traffic_split": split if any(split.values()) else {}, **more})


def _enter(rollout: Rollout, step: int) -> None:
    _route(rollout, percent := rollout.rules.steps[step])
    edits.assign(rollout, {"step": step, "step_time": timezone.now(), "tally": {}})
    audit.record("StepRollout", rollout.name, percent=percent)


def step_so_far(rollout: Rollout, verdict: Verdict) -> dict[str, Any]:
    """The evidence of the step that it is on."""
    return rollouts.evidence(convert(rollout.tally, Tally)) | {
        "percent": rollout.rules.steps[rollout.step],
        "seconds": round(_step_seconds(rollout), 1),
        "verdict": verdict.value,
    }


def _keep_evidence(rollout: Rollout, verdict: Verdict) -> None:
    if rollout.state == State.RUNNING:
        rollout.evidence.append(step_so_far(rollout, verdict))


def _promote(rollout: Rollout, reason: str) -> None:
    """The model that it replaces stays, for an undo. The one that stayed last time now goes."""
    endpoint = rollout.endpoint
    last = endpoint.rollouts.filter(state=State.PROMOTED).order_by("pk").last()
    _keep_evidence(rollout, Verdict.PASS)
    _route(rollout, 100, previous_split=_split_at(rollout, 0))
    for earlier in {last.current_id, last.candidate_id} - {rollout.current_id} if last else ():
        _undeploy_if_idle(endpoint, earlier)
    if rollout.rules.undeploy_current:
        _undeploy_if_idle(endpoint, rollout.current_id)
    Operation.objects.filter(rollout=rollout).update(awaited_revision=revisions.current())
    _end(rollout, State.PROMOTED, reason)


def _roll_back(rollout: Rollout, reason: str) -> None:
    _keep_evidence(rollout, Verdict.FAIL)
    if rollout.state == State.RUNNING and _has_its_split(rollout):
        _route(rollout, 0)
    if operation := rollout.operation:
        deployments.cancel(operation)
        operations.fail(operation, ApiError(Code.ABORTED, f"The rollout was undone. {reason}"))
    _undeploy_if_idle(rollout.endpoint, rollout.candidate_id)
    _end(rollout, State.ROLLED_BACK, reason)


def _undeploy_if_idle(endpoint: Endpoint, deployed_id: str) -> None:
    if deployed_id in endpoint.serving_ids() and not endpoint.traffic_split.get(deployed_id):
        deployments.begin_undeploy(deployments.find(endpoint, deployed_id), {}, "v1")


def _end(rollout: Rollout, state: State, reason: str) -> None:
    edits.assign(rollout, {"state": state, "reason": reason, "tally": {}})
    action = "PromoteRollout" if state == State.PROMOTED else "RollBackRollout"
    audit.record(action, rollout.name, reason=reason, trafficSplit=rollout.endpoint.traffic_split)
