"""Runs one target under atheris, which it installs if need be."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from importlib import import_module, util
from pathlib import Path

import django
import numpy as np
import uv
from django.core.management import call_command

from tests.fuzzing import MODULES, target_called
from tests.fuzzing.mutations import mutate

MAX_INPUT_BYTES = 4096


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
    parser.add_argument("name", choices=MODULES)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--memory-mb", type=int, default=1024, help="more is a failure")
    parser.add_argument("--input-seconds", type=int, default=5, help="longer is a failure")
    parser.add_argument("--failures", default=".", help="the folder for an input that fails")
    parser.add_argument("--home", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.home:
        fuzz(options)
    if not util.find_spec("atheris"):
        install = "pip", "install", "--python", sys.executable, "atheris"
        subprocess.run([uv.find_uv_bin(), *install], check=True)
    # In a child, since libFuzzer ends its process with no chance to tidy up.
    with tempfile.TemporaryDirectory() as home:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("ROOST_")}
        environment |= {"ROOST_HOME": home, "TMPDIR": home}
        environment["DJANGO_SETTINGS_MODULE"] = "roost.settings"
        command = sys.executable, "-m", "tests.fuzzing", *sys.argv[1:], "--home", home
        sys.exit(subprocess.run(command, env=environment).returncode)


def fuzz(options):
    atheris = import_module("atheris")
    # Atheris never frees the result of a comparison, and there one is an array as long as the body.
    traced, untraced = ["endpoints", "roost", "workers"], ["workers.dialects.arrays"]
    with atheris.instrument_imports(traced, untraced, enable_loader_override=False):
        django.setup()
        target = target_called(options.name)
        if MODULES[options.name] == "control":
            call_command("migrate", verbosity=0)
        np.seterr(all="ignore")  # As in a replica.
        (corpus := Path(options.home, "corpus")).mkdir()
        for number, seed in enumerate([*target.seeds, *target.findings]):
            (corpus / str(number)).write_bytes(seed)
            target.check(seed)  # Dialects are imported at their first use.

    def mutated(data, most_bytes, seed):
        if (chance := random.Random(seed)).random() < 0.3:
            return atheris.Mutate(data, most_bytes)
        return mutate(data, target, chance)[:most_bytes]

    flags = {
        "max_total_time": options.seconds,
        "rss_limit_mb": options.memory_mb,
        "timeout": options.input_seconds,
        "max_len": MAX_INPUT_BYTES,
        "len_control": 0,
        "artifact_prefix": Path(options.failures, f"{options.name}-"),
    }
    arguments = ["fuzzing", str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, target.check, custom_mutator=mutated)
    atheris.Fuzz()


main()
