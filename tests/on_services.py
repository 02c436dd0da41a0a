"""Runs pytest with every installation on PostgreSQL, Redis and S3."""

import os
import subprocess
import sys

from tests.support.services import on_loopback

with on_loopback() as variables:
    variables["ROOST_DATABASE_URL"] = f"{variables['TEST_DATABASE']}/roost"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *sys.argv[1:]], env=os.environ | variables
    )
sys.exit(done.returncode)
