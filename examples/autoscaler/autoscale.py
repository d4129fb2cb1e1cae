#!/usr/bin/env python3
"""Adds machines of one size while work waits for them, and removes those that stand idle.

ADD and REMOVE are programs of yours that get a machine's name. ADD must start a machine whose agent has that name.
"""

import argparse
import json
import math
import subprocess
import time
import uuid
from typing import Any

PREFIX = "auto-"


def offerd(*words: str) -> Any:
    return json.loads(subprocess.check_output(["offerd", *words, "--json"]))


def machines_needed(machine: dict[str, float]) -> int:
    """Leaves out the work that has constraints, or that no such machine could hold."""
    total = 0.0
    for row in offerd("demand"):
        fit = min(machine.get(kind, 0) // amount for kind, amount in row["shape"].items() if amount)
        if fit and not row["constraints"]:
            total += row["count"] / fit
    return math.ceil(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("add", metavar="ADD")
    parser.add_argument("remove", metavar="REMOVE")
    parser.add_argument("--cpus", type=float, required=True, help="of one machine")
    parser.add_argument("--gib", type=float, required=True, help="the memory of one machine")
    parser.add_argument("--most", type=int, default=10, help="the most machines to have")
    parser.add_argument(
        "--idle", type=float, default=600, help="seconds until an idle machine is removed"
    )
    parser.add_argument("--every", type=float, default=10, help="seconds between looks")
    args = parser.parse_args()
    machine = {"cpus": args.cpus, "mem": args.gib * 2**30, "ports": 1000}

    last_busy: dict[str, float] = {}  # Each of its machines, also one that is still booting.
    while True:
        now = time.monotonic()
        agents = {
            agent["name"]: agent
            for agent in offerd("agent", "list")
            if agent["name"].startswith(PREFIX)
        }
        last_busy |= {
            name: now for name, agent in agents.items() if agent["tasks"] or name not in last_busy
        }
        booting = len(last_busy) - len(agents)
        for _ in range(min(machines_needed(machine) - booting, args.most - len(last_busy))):
            name = PREFIX + uuid.uuid4().hex[:8]
            subprocess.check_call([args.add, name])
            last_busy[name] = now
        # A machine that never joins is removed too.
        for name in [name for name, since in last_busy.items() if now - since > args.idle]:
            if name in agents:
                subprocess.check_call(["offerd", "agent", "drain", "--wait", name])
            subprocess.check_call([args.remove, name])
            if name in agents:
                subprocess.check_call(["offerd", "agent", "remove", name])
            del last_busy[name]
        time.sleep(args.every)


if __name__ == "__main__":
    main()
