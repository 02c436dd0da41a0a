"""Explanations by the replica's own path, and Shapley values by their definition."""

import json
import math
from itertools import combinations

import numpy as np

from workers.explain.spec import Spec, read
from workers.explain.turns import finish
from workers.replica.explaining import Explanations
from workers.replica.jobs import Failure
from workers.replica.samples import answered_sample


def explanations_of(runtime, spec=None, examples=None):
    custom = runtime.signature.layout == "body"
    sample = None if examples or custom else answered_sample(runtime, None)
    return Explanations(runtime, read(Spec, spec or {}, "explanationSpec"), examples, sample)


def answer(explanations, instances, method=None, **override):
    """The reply, or the message of the refusal."""
    request = {"instances": instances, "explanationSpecOverride": override}
    request |= {"parameters": {"method": method}} if method else {}
    reply = finish(explanations.answer(json.dumps(request).encode(), ""))
    return reply.message if isinstance(reply, Failure) else json.loads(reply)


def explain(runtime, instances, spec=None, examples=None, method=None, **override):
    """Each instance's attributions, which are checked to add up."""
    reply = answer(explanations_of(runtime, spec, examples), instances, method, **override)
    assert isinstance(reply, dict), reply
    found = [explanation["attributions"] for explanation in reply["explanations"]]
    assert len(found) == len(reply["predictions"]) == len(instances)
    for each in (each for attributions in found for each in attributions):
        change = each["instanceOutputValue"] - each["baselineOutputValue"]
        assert math.isclose(values_of(each).sum(), change, rel_tol=1e-9, abs_tol=1e-9)
    return found


def values_of(attribution):
    def flat(value):
        if isinstance(value, dict | list):
            return [
                x for item in (value.values() if type(value) is dict else value) for x in flat(item)
            ]
        return [value]

    return np.array(flat(attribution["featureAttributions"]))


def against(*baselines, **parameters):
    """A spec that gives whole instances as baselines."""
    return {"parameters": parameters, "metadata": {"inputs": {"x": {"inputBaselines": baselines}}}}


def brute_force(score, instance, baseline, features=None):
    """By features and outputs. `score` takes a list of rows. A feature is a list of columns."""
    features = features or [[at] for at in range(len(instance))]
    count = len(features)
    subsets = [s for size in range(count + 1) for s in combinations(range(count), size)]
    taken = [{at for feature in subset for at in features[feature]} for subset in subsets]
    rows = [
        [(instance if at in own else baseline)[at] for at in range(len(instance))] for own in taken
    ]
    scores = np.asarray(score(rows), float).reshape(len(rows), -1)
    worth = dict(zip(map(frozenset, subsets), scores, strict=True))
    return np.array(
        [
            sum(
                (worth[others | {feature}] - worth[others])
                / count
                / math.comb(count - 1, len(others))
                for others in worth
                if feature not in others
            )
            for feature in range(count)
        ]
    )
