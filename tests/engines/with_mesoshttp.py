"""Usage: with_mesoshttp.py ADDRESS TOKEN"""

import sys

from mesoshttp.client import MesosClient

to_launch = {"finish": "true", "fail": "exit 3", "kill": "sleep 600"}
client = MesosClient([f"http://{sys.argv[1]}"])
client.requests_auth = ("test", sys.argv[2])


def on_offers(offers):
    for offer in offers:
        if not to_launch:
            offer.decline()
            continue
        name, script = to_launch.popitem()
        amounts = {"cpus": 0.1, "mem": 64}
        task = {
            "name": name,
            "task_id": {"value": name},
            "agent_id": offer.get_offer()["agent_id"],
            "command": {"value": script},
            "resources": [
                {"name": kind, "type": "SCALAR", "scalar": {"value": amount}}
                for kind, amount in amounts.items()
            ],
        }
        offer.accept([task])


def on_update(update):
    status = update["status"]
    name = status["task_id"]["value"]
    print(name, status["state"], flush=True)
    if (name, status["state"]) == ("kill", "TASK_RUNNING"):
        client.get_driver().kill(status["agent_id"]["value"], name)


client.on(MesosClient.OFFERS, on_offers)
client.on(MesosClient.UPDATE, on_update)
client.register()
