"""`tilewright info`."""

import argparse
from importlib import import_module

import tilewright as tw
from tilewright.calls.control import current_isa
from tilewright.cli.output import print_fields, print_json
from tilewright.isa import host
from tilewright.runtime import cache

HELP = "Show the CPU, the instruction set chosen, threads, the cache and OpenCL devices."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "TILEWRIGHT_ISA, TILEWRIGHT_NUM_THREADS and TILEWRIGHT_CACHE_DIR, if set, override the choices."


def run(args: argparse.Namespace) -> None:
    isa, isas, directory = current_isa().name, list(tw.isas()), cache.directory()
    devices, no_devices = _opencl_devices()
    if args.json:
        print_json(
            {
                "version": tw.__version__,
                "cpu": host.cpu_name(),
                "features": sorted(host.features()),
                "isa": isa,
                "isas": isas,
                "threads": tw.get_num_threads(),
                "cores": host.usable_cores(),
                "cache": directory and str(directory),
                "opencl": {"devices": devices, "problem": no_devices},
            }
        )
        return
    print_fields(
        {
            "tilewright": tw.__version__,
            "CPU": host.cpu_name(),
            "Instruction set": f"{isa} (these run here: {', '.join(isas)})",
            "Threads": f"{tw.get_num_threads()} (usable cores: {host.usable_cores()})",
            "Cache": directory or "none: each process compiles its kernels again",
            "OpenCL": "; ".join(devices) or f"none: {no_devices}",
        }
    )


def _opencl_devices() -> tuple[list[str], str | None]:
    """The devices' names, or why there are none."""
    try:
        names = [device.name for device in import_module("tilewright.opencl").devices()]
        return names, None if names else "no driver offers a device; install your GPU vendor's, or PoCL"
    except (ImportError, RuntimeError) as error:
        return [], str(error)
