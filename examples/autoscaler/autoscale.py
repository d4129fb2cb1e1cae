#!/usr/bin/env python3
"""Adds machines of one size while work waits for them, and removes those that stand idle.

ADD and REMOVE are programs of yours that get a machine's name. ADD must start a machine whose agent has that name.
"""

import argparse
import json
import math
import subprocess
import sys
import time
import uuid
from typing import Any

PREFIX = "auto-"


def offerd(*words: str) -> Any:
    return json.loads(subprocess.check_output(["offerd", *words, "--json"]))


def machines_needed(machine: dict[str, float]) -> int:
    total = 0.0
    for row in offerd("demand"):
        fit = min(machine.get(kind, 0) // amount for kind, amount in row["shape"].items() if amount)
        if fit and not row["constraints"]:
            total += row["count"] / fit
        else:
            print("no such machine would surely help:", json.dumps(row), file=sys.stderr)
    return math.ceil(total)


def scale(args: argparse.Namespace, last_busy: dict[str, float]) -> None:
    """`last_busy` has each of its machines, also one that is still booting."""
    now = time.monotonic()
    agents = {row["name"]: row for row in offerd("agent", "list") if row["name"].startswith(PREFIX)}
    with_volumes = {volume["agent"] for volume in offerd("volume", "list")}
    for name, agent in agents.items():
        has_work = agent["tasks"] and agent["state"] != "unreachable"
        if has_work or name in with_volumes or name not in last_busy:
            last_busy[name] = now

    machine = {"cpus": args.cpus, "mem": args.gib * 2**30, "ports": 1000, **json.loads(args.also)}
    booting = len(last_busy) - len(agents)
    for _ in range(min(machines_needed(machine) - booting, args.most - len(last_busy))):
        name = PREFIX + uuid.uuid4().hex[:8]
        last_busy[name] = now
        subprocess.check_call([args.add, name])

    for name in [name for name, since in last_busy.items() if now - since > args.idle]:
        # The cluster refuses to remove an agent that has just got a task or a volume, so it is asked first.
        if name in agents:
            subprocess.check_call(["offerd", "agent", "drain", name])
            if subprocess.call(["offerd", "agent", "remove", name]):
                subprocess.check_call(["offerd", "agent", "resume", name])
                continue
        subprocess.check_call([args.remove, name])
        del last_busy[name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("add", metavar="ADD")
    parser.add_argument("remove", metavar="REMOVE")
    parser.add_argument("--cpus", type=float, required=True, help="of one machine")
    parser.add_argument("--gib", type=float, required=True, help="the memory of one machine")
    parser.add_argument("--also", default="{}", help='its other resources, as {"gpus": 1}')
    parser.add_argument("--most", type=int, default=10, help="the most machines to have")
    parser.add_argument("--idle", type=float, default=600, help="seconds before one is removed")
    parser.add_argument("--every", type=float, default=10, help="seconds between looks")
    args = parser.parse_args()
    last_busy: dict[str, float] = {}
    while True:
        try:
            scale(args, last_busy)
        except subprocess.CalledProcessError as error:
            print(error, "It will be tried again.", file=sys.stderr)
        time.sleep(args.every)


if __name__ == "__main__":
    main()
