//! What the operator's commands say about a cluster, read from their JSON.

use serde_json::Value;

use super::cluster::Cluster;
use super::wait::until;

impl Cluster {
    /// The items of `offerd NOUN list`.
    #[track_caller]
    pub(crate) fn list(&self, noun: &str) -> Vec<Value> {
        self.json(&format!("{noun} list")).as_array().unwrap().clone()
    }

    /// One field of each item of `offerd NOUN list`, as text.
    #[track_caller]
    pub(crate) fn column(&self, noun: &str, field: &str) -> Vec<String> {
        let text = |item: &Value| match &item[field] {
            Value::Null => panic!("there is no {field} in {item}"),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        self.list(noun).iter().map(text).collect()
    }

    /// As [`Cluster::column`], for a field that may be null.
    pub(crate) fn values(&self, noun: &str, field: &str) -> Vec<Value> {
        self.list(noun).iter().map(|row| row.get(field).unwrap().clone()).collect()
    }

    /// How many tasks each role has running.
    pub(crate) fn running<const N: usize>(&self, roles: [&str; N]) -> [usize; N] {
        let tasks = self.list("task");
        roles.map(|role| {
            tasks.iter().filter(|task| task["role"] == role && task["state"] == "running").count()
        })
    }

    /// Waits for the one task that is running, and returns its id.
    #[track_caller]
    pub(crate) fn only_task(&self) -> String {
        until(|| match &self.list("task")[..] {
            [task] if task["state"] == "running" => Some(task["id"].as_str().unwrap().to_owned()),
            _ => None,
        })
    }

    /// The task that was launched last, whether or not it has ended.
    pub(crate) fn last_task(&self) -> Value {
        self.json("task list --all").as_array().unwrap().last().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn job(&self, id: &str) -> Value {
        self.json(&format!("job show {id}"))
    }

    /// The id of the task of a job that is running, once there is one.
    #[track_caller]
    pub(crate) fn task_of(&self, job: &str) -> String {
        until(|| {
            Some(
                self.json(&format!("task list --state running --job {job}"))[0]["id"]
                    .as_str()?
                    .into(),
            )
        })
    }

    pub(crate) fn revocations(&self) -> u64 {
        self.json("status")["revocations"].as_u64().unwrap()
    }
}
