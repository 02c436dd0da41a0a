"""`python export_descriptors.py FILE`: add the SDK's descriptors of Vertex's messages to a set."""

import sys
from importlib import import_module
from pathlib import Path

from google.api import httpbody_pb2
from google.longrunning import operations_pb2
from google.protobuf import descriptor_pb2

path, seen = Path(sys.argv[1]), set()
found = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes())


def add(file):
    """After those that it needs."""
    if file.name not in seen:
        seen.add(file.name)
        for dependency in file.dependencies:
            add(dependency)
        file.CopyToProto(found.file.add())


add(httpbody_pb2.DESCRIPTOR)
add(operations_pb2.DESCRIPTOR)
for version in ("v1", "v1beta1"):
    types = import_module(f"google.cloud.aiplatform_{version}.types")
    for name in (
        "UploadModelRequest",
        "DeployModelRequest",
        "CreateBatchPredictionJobRequest",
        "PredictRequest",
        "DeleteOperationMetadata",
    ):
        add(getattr(types, name).pb().DESCRIPTOR.file)
path.write_bytes(found.SerializeToString(deterministic=True))
