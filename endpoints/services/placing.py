"""Carries out the placement policy."""

from collections.abc import Collection

from django.db.models import Count, Q

from endpoints.models import DeployedModel, Endpoint, Replica, Worker
from endpoints.policies.placement import (
    Action,
    Forget,
    NoRoom,
    Placed,
    Retire,
    Room,
    Start,
    State,
    Want,
    place,
)
from endpoints.services import revisions

_SERVING, _UNDEPLOYING = DeployedModel.State.SERVING, DeployedModel.State.UNDEPLOYING


def place_replicas(since: int, workers: Collection[Worker], busy: Collection[int]) -> bool:
    """Place the deployed models that have changed after a revision, or are short of room.

    `busy` has those with load, whose memory cannot be counted on. Returns whether any is still
    short of room, which time alone may mend.
    """
    if _decide(since, workers, busy):  # First without a change, which every process would hear of.
        _carry_out(since, workers, busy)
    return DeployedModel.objects.filter(_is_short_of_room()).exists()


def _is_short_of_room() -> Q:
    cramped = Replica.objects.filter(state=State.CRAMPED).values("deployed_model")
    return ~Q(shortfall="") | Q(pk__in=cramped)


def _carry_out(since: int, workers: Collection[Worker], busy: Collection[int]) -> None:
    with revisions.change() as revision:
        for action in _decide(since, workers, busy):
            match action:
                case Start(deployed, worker, asleep):
                    state = State.ASLEEP if asleep else State.STARTING
                    Replica.objects.create(
                        deployed_model_id=deployed, worker_id=worker, state=state
                    )
                    Endpoint.touch(deployed_models=deployed)
                case Retire(replica):
                    Replica.objects.filter(pk=replica).update(retired_revision=revision)
                    Endpoint.touch(deployed_models__replicas=replica)
                case Forget(replica):
                    Endpoint.touch(deployed_models__replicas=replica)
                    Replica.objects.filter(pk=replica).delete()
                case NoRoom(deployed, reason):
                    DeployedModel.objects.filter(pk=deployed).update(shortfall=reason)


def _decide(since: int, workers: Collection[Worker], busy: Collection[int]) -> list[Action]:
    """NoRoom is among the actions only if it is news, and has no reason where room was found."""
    changed = Endpoint.objects.filter(revision__gt=since)
    scope = DeployedModel.objects.filter(Q(endpoint__in=changed) | _is_short_of_room())
    wanted, shortfalls = {}, {}
    for pk, state, least, target, memory_mb, shortfall in scope.order_by("pk").values_list(
        "pk", "state", "min_replicas", "target_replicas", "version__memory_mb", "shortfall"
    ):
        shortfalls[pk] = shortfall
        count = 0 if state == _UNDEPLOYING else target
        wanted[pk] = Want(count, memory_mb, sleeps=state == _SERVING and not least)
    if not wanted:
        return []
    rows = Replica.objects.filter(deployed_model__in=scope).values_list(
        "pk", "deployed_model", "worker", "state", "retired_revision"
    )
    replicas = [Placed(*row[:4], retired=row[4] is not None) for row in rows]
    actions = list(place(wanted, replicas, _rooms(workers, busy)))
    reasons = dict(action for action in actions if isinstance(action, NoRoom))
    news = (pk for pk, known in shortfalls.items() if reasons.get(pk, "") != known)
    return [
        *(action for action in actions if not isinstance(action, NoRoom)),
        *(NoRoom(pk, reasons.get(pk, "")) for pk in news),
    ]


def _rooms(workers: Collection[Worker], busy: Collection[int]) -> dict[int, Room]:
    counts = dict(Replica.objects.values_list("worker").annotate(Count("pk")))
    rooms = {
        w.pk: Room(w.cores, w.memory_mb, not (w.drained or w.leaving), 0, counts.get(w.pk, 0))
        for w in workers
    }
    placed = Replica.objects.filter(worker__in=rooms, retired_revision=None)
    awake = placed.exclude(state=State.ASLEEP).values_list(
        "worker",
        "state",
        "memory_mb",
        "deployed_model",
        "deployed_model__min_replicas",
        "deployed_model__state",
        "deployed_model__version__memory_mb",
    )
    for worker, state, measured_mb, deployed, least, stage, expected_mb in awake:
        is_idle = state == State.READY and stage == _SERVING and not least and deployed not in busy
        rooms[worker].awake += 1
        rooms[worker].free_mb -= 0 if is_idle else measured_mb or expected_mb
    return rooms
