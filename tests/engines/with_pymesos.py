"""Usage: with_pymesos.py ADDRESS TOKEN

It reconciles when there is a file `reconcile`, and stops when there is a file `stop`.
"""

import os
import sys
import time

from pymesos import MesosSchedulerDriver, Scheduler

to_launch = {"finish": "true", "fail": "exit 3", "kill": "sleep 600", "stay": "sleep 600"}


class ThreeEnds(Scheduler):
    def resourceOffers(self, driver, offers):
        for offer in offers:
            amounts = {"cpus": 0.1, "mem": 64, "gpus": 0}
            resources = [
                {"name": kind, "type": "SCALAR", "scalar": {"value": amount}}
                for kind, amount in amounts.items()
            ]
            tasks = [
                {
                    "name": name,
                    "task_id": {"value": name},
                    "agent_id": offer["agent_id"],
                    "command": {"value": script},
                    "resources": resources,
                }
                for name, script in to_launch.items()
            ]
            to_launch.clear()
            driver.launchTasks(offer["id"], tasks)

    def statusUpdate(self, driver, status):
        name = status["task_id"]["value"]
        print(name, status["state"], status.get("reason", ""), flush=True)
        if (name, status["state"]) == ("kill", "TASK_RUNNING"):
            driver.killTask(status["task_id"])


def until(name):
    while not os.path.exists(name):
        time.sleep(0.05)


framework = {"name": "pymesos", "user": "root"}
driver = MesosSchedulerDriver(
    ThreeEnds(), framework, sys.argv[1], principal="test", secret=sys.argv[2]
)
driver.start()
until("reconcile")
driver.reconcileTasks([{"task_id": {"value": name}} for name in ("stay", "never")])
until("stop")
driver.stop()
driver.join()
