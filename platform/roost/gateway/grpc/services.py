"""Every service that a gateway offers."""

from roost.gateway.dispatcher import Dispatcher
from roost.gateway.grpc import resources, tfserving
from roost.gateway.grpc.messages import VERSIONS
from roost.gateway.grpc.methods import Services
from roost.gateway.grpc.predictions import Predictions
from roost.gateway.relay import Relay


def services(dispatcher: Dispatcher, relay: Relay) -> Services:
    predictions = {
        f"google.cloud.aiplatform.{version}.PredictionService": Predictions(
            dispatcher, version
        ).methods()
        for version in VERSIONS
    }
    return {**predictions, **resources.services(relay), **tfserving.services(dispatcher)}
