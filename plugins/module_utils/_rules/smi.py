"""Reads what nvidia-smi prints. Output is taken line by line whatever the exit code, as errors mix with rows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .gpus import Gpu, GpuProcess, Inventory, LostGpu

#: The last field of each query is free text, which may hold the separator.
GPU_FIELDS = (
    "index",
    "uuid",
    "pci.bus_id",
    "driver_version",
    "memory.total",
    "memory.used",
    "utilization.gpu",
    "temperature.gpu",
    "compute_mode",
    "display_active",
    "mig.mode.current",
    "gpu_recovery_action",
    "ecc.errors.uncorrected.volatile.total",
    "name",
)
APP_FIELDS = ("gpu_uuid", "pid", "used_gpu_memory", "process_name")

_BUS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.\d"
_LOST = re.compile(rf"Unable to determine the device handle for GPU ?(?:(\d+): )?({_BUS}): *(.*)", re.IGNORECASE)
_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu ({_BUS})")
_LISTED_GPU = re.compile(r"GPU \d+: .*\(UUID: (GPU-[^)]+)\)")
_LISTED_SLICE = re.compile(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (MIG-[^)]+)\)")

Row = Mapping[str, "str | None"]


def rejected_field(output: str) -> str | None:
    """The field that made an older driver refuse the whole query."""
    match = re.search(r'Field "([^"]+)" is not a valid field to query', output)
    return match[1] if match else None


def rows(output: str, names: Sequence[str]) -> list[Row]:
    """The lines that have a cell for each name. Placeholders such as ``[N/A]`` become None."""
    lines = ([cell.strip() for cell in line.split(", ", len(names) - 1)] for line in output.splitlines())
    return [
        {name: None if re.fullmatch(r"\[.*\]|N/A|ERR!|", cell) else cell for name, cell in zip(names, cells)}
        for cells in lines
        if len(cells) == len(names)
    ]


def number(cell: str | None) -> int | None:
    match = re.fullmatch(r"([0-9]+)(?:\.[0-9]+)?(?: \S+)?", cell or "")
    return int(match[1]) if match else None


def bus_id(text: str) -> str:
    """One spelling: nvidia-smi pads the domain to eight digits in rows and to four in messages."""
    domain, _colon, rest = text.lower().partition(":")
    return f"{domain.lstrip('0').zfill(4)}:{rest}"


def lost_gpus(output: str) -> tuple[LostGpu, ...]:
    return tuple(LostGpu(number(index), bus_id(bus), why.strip()) for index, bus, why in _LOST.findall(output))


def corrupt_inforoms(output: str) -> set[str]:
    return {bus_id(bus) for bus in _INFOROM.findall(output)}


def processes(output: str, names: Sequence[str], exit_code: int) -> dict[str, list[GpuProcess]] | None:
    """Compute processes by GPU, or None if the query failed for any reason but a single sick GPU."""
    if exit_code and not lost_gpus(output) and not corrupt_inforoms(output):
        return None
    found: dict[str, list[GpuProcess]] = {}
    for row in rows(output, names):
        if (row["gpu_uuid"] or "").startswith("GPU-"):
            process = GpuProcess(number(row["pid"]), row["process_name"], number(row["used_gpu_memory"]))
            found.setdefault(str(row["gpu_uuid"]), []).append(process)
    return found


def slices(listing: str) -> dict[str, list[tuple[str, int, str]]]:
    """Profile, device number and UUID of each MIG slice in ``nvidia-smi -L``, by parent."""
    found: dict[str, list[tuple[str, int, str]]] = {}
    current: list[tuple[str, int, str]] = []
    for line in listing.splitlines():
        if match := _LISTED_GPU.match(line):
            current = found.setdefault(match[1], [])
        elif match := _LISTED_SLICE.match(line):
            current.append((match[1], int(match[2]), match[3]))
    return found


def _problems(row: Row, corrupt: bool) -> tuple[str, ...]:
    action, errors = row.get("gpu_recovery_action"), number(row.get("ecc.errors.uncorrected.volatile.total"))
    checks = (
        (action not in (None, "None"), f"the driver asks for recovery: {action}"),
        (bool(errors), f"{errors} uncorrected ECC error(s) since the driver loaded"),
        (row.get("compute_mode") == "Prohibited", "its compute mode is Prohibited"),
        (corrupt, "its infoROM is corrupted"),
    )
    return tuple(problem for found, problem in checks if found)


def _slice(parent: Gpu, profile: str, device: int, uuid: str) -> Gpu:
    gigabytes = re.search(r"(\d+)gb", profile)
    return replace(
        parent,
        uuid=uuid,
        name=f"{parent.name} MIG {profile}",
        memory_total_mib=-(-int(gigabytes[1]) * 10**9 // 2**20) if gigabytes else None,
        mig_enabled=False,
        parent=parent.uuid,
        mig_index=device,
    )


def inventory(
    output: str, names: Sequence[str], apps: Mapping[str, Sequence[GpuProcess]] | None, listing: str
) -> Inventory:
    """Join the three answers. Slices show their parent's use and health, since that is all the driver reports."""
    gpus: list[Gpu] = []
    lost, driver = list(lost_gpus(output)), None
    corrupt, sliced = corrupt_inforoms(output), slices(listing)
    for row in rows(output, names):
        uuid, bus = row["uuid"] or "", row.get("pci.bus_id")
        bus = bus_id(bus) if bus and re.fullmatch(_BUS, bus) else None
        if not uuid.startswith("GPU-"):
            if bus:
                lost.append(LostGpu(number(row["index"]), bus, "its UUID cannot be read"))
            continue
        driver = driver or row.get("driver_version")
        gpu = Gpu(
            uuid=uuid,
            index=number(row["index"]),
            name=row["name"] or "unknown",
            memory_total_mib=number(row.get("memory.total")),
            memory_used_mib=number(row.get("memory.used")),
            utilization=number(row.get("utilization.gpu")),
            temperature=number(row.get("temperature.gpu")),
            bus_id=bus,
            display=row.get("display_active") == "Enabled",
            mig_enabled=row.get("mig.mode.current") == "Enabled" or bool(sliced.get(uuid)),
            processes=None if apps is None else tuple(apps.get(uuid, ())),
            problems=_problems(row, bus in corrupt),
        )
        gpus += [gpu, *(_slice(gpu, *found) for found in sliced.get(uuid, ()))]
    return Inventory(tuple(gpus), tuple(lost), driver)
