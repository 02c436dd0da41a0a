"""What tests and benchmarks share."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
