//! A gateway, and a Mesos scheduler that a test drives call by call. There are no tests here.

use std::io::{BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::servers::start_mesos_gateway;
use crate::harness::{Cluster, Process, http};

pub(crate) const JSON: (&str, &str) = ("content-type", "application/json");

pub(crate) struct Gateway {
    pub(crate) process: Process,
    address: String,
    pub(crate) password: String,
}

impl Gateway {
    pub(crate) fn start(cluster: &Cluster, flags: &str) -> Self {
        let (process, address) = start_mesos_gateway(cluster, flags);
        Self { process, address, password: basic(&cluster.access().token) }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/api/v1/scheduler", self.address)
    }

    #[track_caller]
    pub(crate) fn subscribe(&self, info: Value) -> Scheduler {
        self.subscribe_with(json!({"framework_info": info})).unwrap()
    }

    /// An error has the status and the text of a refusal.
    pub(crate) fn subscribe_with(&self, details: Value) -> Result<Scheduler, (u16, String)> {
        let call = json!({"type": "SUBSCRIBE", "subscribe": details}).to_string();
        let mut response =
            http::request(&self.url(), &[JSON, ("authorization", &self.password)], Some(&call));
        if response.status() != 200 {
            return Err((
                response.status().as_u16(),
                response.body_mut().read_to_string().unwrap(),
            ));
        }
        Ok(Scheduler {
            url: self.url(),
            password: self.password.clone(),
            stream: response.headers()["mesos-stream-id"].to_str().unwrap().into(),
            records: BufReader::new(Box::new(response.into_body().into_reader())),
        })
    }
}

pub(crate) fn basic(token: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{token}")))
}

pub(crate) struct Scheduler {
    url: String,
    pub(crate) password: String,
    stream: String,
    records: BufReader<Box<dyn Read>>,
}

impl Scheduler {
    pub(crate) fn event(&mut self) -> Value {
        let mut length = String::new();
        self.records.read_line(&mut length).unwrap();
        let mut record = vec![0; length.trim_end().parse().expect("the stream has ended")];
        self.records.read_exact(&mut record).unwrap();
        serde_json::from_slice(&record).unwrap()
    }

    /// The details of the next event of a type.
    pub(crate) fn next(&mut self, kind: &str) -> Value {
        loop {
            let mut event = self.event();
            if event["type"] == kind {
                return event[kind.to_lowercase()].take();
            }
        }
    }

    pub(crate) fn status(&mut self) -> Value {
        self.next("UPDATE")["status"].take()
    }

    pub(crate) fn status_in(&mut self, state: &str) -> Value {
        std::iter::repeat_with(|| self.status()).find(|status| status["state"] == state).unwrap()
    }

    pub(crate) fn post(&self, call: &Value) -> (u16, String) {
        let headers = [JSON, ("authorization", &self.password), ("mesos-stream-id", &self.stream)];
        http::fetch(&self.url, &headers, Some(&call.to_string()))
    }

    pub(crate) fn try_call(&self, kind: &str, details: Value) -> (u16, String) {
        self.post(&json!({"type": kind, kind.to_lowercase(): details}))
    }

    #[track_caller]
    pub(crate) fn call(&self, kind: &str, details: Value) {
        assert_eq!(self.try_call(kind, details), (202, String::new()));
    }

    pub(crate) fn offer(&mut self) -> Value {
        self.next("OFFERS")["offers"][0].take()
    }

    pub(crate) fn accept(&self, offer: &Value, tasks: Value) {
        let operation = json!({"type": "LAUNCH", "launch": {"task_infos": tasks}});
        self.call("ACCEPT", json!({"offer_ids": offer["id"], "operations": operation}));
    }

    /// Launches a task of one cpu on the next offer.
    pub(crate) fn launch(&mut self, id: &str, script: &str) {
        let offer = self.offer();
        self.accept(&offer, task(id, script));
    }
}

pub(crate) fn task(id: &str, script: &str) -> Value {
    let resources =
        json!([{"name": "cpus", "scalar": {"value": 1}}, {"name": "mem", "scalar": {"value": 64}}]);
    json!({"task_id": {"value": id}, "command": {"value": script}, "resources": resources})
}
