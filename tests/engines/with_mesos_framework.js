// Usage: with_mesos_framework.js ADDRESS TOKEN
"use strict";

const { Scheduler, Mesos } = require("mesos-framework");

const mesos = Mesos.getMesos();
const [host, port] = process.argv[2].split(":");
const scripts = { finish: 'test "$OFFERD_PORTS" -ge 20000', fail: "exit 3", kill: "sleep 600" };
const task = (script) => ({
  instances: 1,
  commandInfo: new mesos.CommandInfo(null, new mesos.Environment([]), true, script),
  resources: { cpus: 0.1, mem: 64, disk: 0, ports: 1 },
});

const scheduler = new Scheduler({
  masterUrl: host,
  port: Number(port),
  frameworkName: "node",
  restartStates: ["TASK_LOST"],
  logging: { level: "error" },
  tasks: Object.fromEntries(Object.entries(scripts).map(([name, script]) => [name, task(script)])),
});
scheduler.requestTemplate.auth = `test:${process.argv[3]}`;

scheduler.on("ready", () => scheduler.subscribe());
scheduler.on("error", (error) => console.error(error));
scheduler.on("update", ({ status }) => {
  const name = Object.keys(scripts).find((name) => status.task_id.value.includes(name));
  console.log(name, status.state);
  if (name === "kill" && status.state === "TASK_RUNNING") {
    scheduler.kill(status.task_id.value, status.agent_id.value);
  }
});
