"""`roost tfserving`, with the flags of `tensorflow_model_server`."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from roost import listeners
from roost.cli.serve import PORT, set_up_process, with_home
from roost.home import Home

GRPC_TIMEOUT_S = 600
"""For a gRPC call with no deadline. The flag for REST's timeout may raise it."""

_WITHOUT_MEANING = """
    allow_version_labels_for_unavailable_models enable_grpc_healthcheck_service
    enable_per_model_batching_parameters enable_profiler enable_serialization_as_tensor_content
    enable_signature_method_name_check flush_filesystem_caches grpc_max_threads mixed_precision
    num_load_threads num_request_iterations_for_warmup num_tflite_interpreters_per_pool
    num_tflite_pools num_unload_threads per_process_gpu_memory_fraction platform_config_file
    prefer_tflite_model remove_unused_fields_from_bundle_metagraph rest_api_num_threads
    skip_initialize_tpu tensorflow_inter_op_parallelism tensorflow_intra_op_parallelism
    tensorflow_session_config_file tensorflow_session_parallelism thread_pool_factory_config_file
    xla_cpu_compilation_enabled xla_gpu_compilation_enabled
""".split()  # noqa: SIM905


def _flag(name: str, default: Any, text: str = "", **settings: Any) -> Callable[..., Any]:
    if isinstance(default, bool):  # Both `--name` and `--name=false`.
        settings |= {"type": bool, "is_flag": False, "flag_value": True}
    return click.option(f"--{name}", default=default, show_default=True, help=text, **settings)


def _with_the_rest(command: Callable[..., None]) -> Callable[..., None]:
    for name in _WITHOUT_MEANING:
        is_switch = name.startswith(
            ("allow_", "enable_", "flush_", "prefer_", "remove_", "skip_", "xla_")
        )
        settings: Any = {"is_flag": False, "flag_value": "true"} if is_switch else {}
        command = click.option(f"--{name}", hidden=True, **settings)(command)
    return command


@click.command()
@with_home
@click.version_option(package_name="roost")
@_flag("host", "127.0.0.1", "Where to listen. TF Serving's own is 0.0.0.0.")
@_flag("port", None, "For gRPC. 0 is none. [default: 8500 if it is free]", type=PORT)
@_flag("rest_api_port", 0, "0 is any free one on loopback.", type=PORT)
@_flag("grpc_socket_path", None, "A Unix socket for gRPC too.")
@_flag("model_name", "default")
@_flag("model_base_path", None, "The folder of numbered versions.")
@_flag("model_config_file", None, "In place of the last two.")
@_flag("model_config_file_poll_wait_seconds", 0.0, "0 reads it once.")
@_flag("file_system_poll_wait_seconds", 1.0, "0 looks once.")
@_flag("max_num_load_retries", 5, "For a folder that fails and does not change.")
@_flag("load_retry_interval_micros", 60_000_000)
@_flag("rest_api_timeout_in_ms", 30_000, type=click.IntRange(1, 3_600_000))
@_flag("rest_api_enable_cors_support", False)
@_flag("enable_batching", False, "Merge requests to signatures that take strings too.")
@_flag("batching_parameters_file", None, "For its max_batch_size.")
@_flag("monitoring_config_file", None)
@_flag("saved_model_tags", "serve")
@_flag("enable_model_warmup", True)
@_flag("grpc_channel_arguments", None, "NAME=VALUE,...")
@_flag("ssl_config_file", None, "For gRPC.")
@_flag("use_alts_credentials", False, hidden=True)
@_with_the_rest
def tfserving(**flags: Any) -> None:
    """Stand in for tensorflow_model_server, with its flags. Every model is public."""
    from roost.tfserving import config

    for name in _WITHOUT_MEANING:
        if flags[name] is not None:
            click.echo(f"--{name} has no meaning in Roost, and is ignored.", err=True)
    if flags["use_alts_credentials"]:
        raise click.ClickException("Roost has no ALTS: use --ssl_config_file.")
    read_config = _config_reader(flags)
    read_config()  # To refuse before anything starts.
    options = _gateway_options(flags)
    declaration = {
        "tags": flags["saved_model_tags"].split(","),
        "warmUp": flags["enable_model_warmup"],
    }
    if flags["enable_batching"]:
        declaration["maxBatchSize"] = config.read_max_batch_size(flags["batching_parameters_file"])
    elif flags["batching_parameters_file"]:
        raise click.ClickException("--batching_parameters_file needs --enable_batching.")

    host = flags["host"] if flags["rest_api_port"] else "127.0.0.1"
    with listeners.bind(host, flags["rest_api_port"], "--rest_api_port") as rest:
        home = _own_home(flags["rest_api_port"] or flags["port"] or rest.getsockname()[1])
        set_up_process()
        from roost.tfserving.running import Models, Polling, run
        from roost.tfserving.watcher import Loading

        loading = Loading(
            declaration,
            retries=flags["max_num_load_retries"],
            retry_s=flags["load_retry_interval_micros"] / 1e6,
            timeout_s=max(GRPC_TIMEOUT_S, math.ceil(options.rest_timeout_s)),
        )
        polling = Polling(
            flags["file_system_poll_wait_seconds"], flags["model_config_file_poll_wait_seconds"]
        )
        run(home, host, rest, options, lambda: Models(read_config, loading, polling))


def _config_reader(flags: dict[str, Any]) -> Callable[[], Any]:
    from roost.tfserving import config

    if path := flags["model_config_file"]:
        return lambda: config.read_models(path)
    name, base_path = flags["model_name"], flags["model_base_path"]
    if not base_path and (parent := os.environ.get("MODEL_BASE_PATH")):  # As in its container.
        name = os.environ.get("MODEL_NAME") or "model"
        base_path = f"{parent}/{name}"
    if not base_path:
        raise click.UsageError("Give --model_base_path or --model_config_file.")
    base_path = base_path if "://" in base_path else str(Path(base_path).expanduser().absolute())
    return lambda: {config.check_name(name): config.ModelConfig(base_path)}


def _gateway_options(flags: dict[str, Any]) -> Any:
    from roost.gateway.options import Options
    from roost.tfserving import config

    host, socket_path = flags["host"], flags["grpc_socket_path"]
    if flags["port"] and flags["port"] == flags["rest_api_port"]:
        raise click.ClickException("--port, which is gRPC's, must differ from --rest_api_port.")
    if socket_path and not Path(socket_path).absolute().parent.is_dir():
        raise click.ClickException(
            f"The folder of --grpc_socket_path, {socket_path}, does not exist."
        )
    addresses = (
        [] if flags["port"] == 0 else [listeners.grpc_address(host, flags["port"], "--port")]
    )
    channel = _channel_arguments(flags["grpc_channel_arguments"] or "")
    monitoring, tls = flags["monitoring_config_file"], flags["ssl_config_file"]
    return Options(
        all_public=True,
        cors=flags["rest_api_enable_cors_support"],
        monitoring_path=config.read_monitoring_path(monitoring) if monitoring else "",
        rest_timeout_s=flags["rest_api_timeout_in_ms"] / 1000,
        grpc_addresses=addresses + [f"unix:{socket_path}"] * bool(socket_path),
        grpc_max_bytes=channel["grpc.max_receive_message_length"],
        grpc_max_streams=channel["grpc.max_concurrent_streams"],
        grpc_max_age_s=channel["grpc.max_connection_age_ms"] / 1000,
        grpc_tls=config.read_tls(tls) if tls else None,
    )


def _channel_arguments(text: str) -> dict[str, int]:
    """Each is 0 if it is not given. To gRPC, a negative one is no limit."""
    limits = ("max_receive_message_length", "max_concurrent_streams", "max_connection_age_ms")
    found = dict.fromkeys((f"grpc.{limit}" for limit in limits), 0)
    for name, _, value in (each.partition("=") for each in text.split(",") if each):
        if name not in found:
            click.echo(f"gRPC's argument {name} has no meaning here, and is ignored.", err=True)
        elif value.removeprefix("-").isdecimal():
            found[name] = int(value) if 0 <= int(value) < 2**31 else 2**31 - 1
        else:
            raise click.ClickException(f"gRPC's argument {name} must be a whole number.")
    return found


def _own_home(port: int) -> Home:
    """Apart from any other installation, but for the environments, which are slow to build."""
    shared = Home.from_environment().root
    for name in ("ARTIFACTS", "DATABASE_URL", "HTTPS_ADDRESS", "REDIS_URL"):
        os.environ.pop(f"ROOST_{name}", None)
    os.environ.setdefault("ROOST_ENVIRONMENTS", str(shared / "environments"))
    os.environ.setdefault("ROOST_MAX_BODY_MB", "100")
    os.environ["ROOST_HOME"] = str(shared / f"tfserving-{port}")
    (home := Home.from_environment()).prepare()
    return home


COMMANDS = [tfserving]
