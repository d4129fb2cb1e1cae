//! The IP addresses of agents' hosts, which an offer of Mesos must have. All subscriptions share them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use offerd_model::limits::AGENTS;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout_at};

/// How long offers wait for the first lookup of a host. It then goes on, for the sake of later offers.
const PATIENCE: Duration = Duration::from_secs(1);
/// After this a host is looked up again. Its old address is used meanwhile.
const LIFETIME: Duration = Duration::from_secs(600);
/// Each lookup takes a thread.
const LOOKUPS_AT_ONCE: usize = 64;

type Lookup = dyn Fn(String) -> BoxFuture<'static, Option<IpAddr>> + Send + Sync;

pub(crate) struct Resolver {
    lookup: Arc<Lookup>,
    patience: Duration,
    turns: Arc<Semaphore>,
    hosts: Mutex<HashMap<String, Host>>,
}

struct Host {
    first_asked: Instant,
    last_asked: Instant,
    answer: watch::Sender<Answer>,
}

#[derive(Clone, Copy, Default)]
struct Answer {
    ip: Option<IpAddr>,
    has_come: bool,
}

impl Resolver {
    pub(crate) fn of_the_system() -> Self {
        let lookup = async |host: String| {
            tokio::net::lookup_host((host, 0)).await.ok()?.map(|address| address.ip()).min()
        };
        Self::new(PATIENCE, Arc::new(move |host| Box::pin(lookup(host))))
    }

    fn new(patience: Duration, lookup: Arc<Lookup>) -> Self {
        let turns = Arc::new(Semaphore::new(LOOKUPS_AT_ONCE));
        Self { lookup, patience, turns, hosts: Mutex::default() }
    }

    /// Each host's IP address, or its name if that has not resolved. The lookups run side by side, so
    /// this waits no longer for a thousand hosts than for one.
    pub(crate) async fn ips_of(&self, hosts: &[&str]) -> Vec<String> {
        let asked = Vec::from_iter(hosts.iter().map(|host| self.ask(host)));
        let mut ips = Vec::new();
        for (host, (deadline, mut answer)) in hosts.iter().zip(asked) {
            _ = timeout_at(deadline, answer.wait_for(|answer| answer.has_come)).await;
            ips.push(answer.borrow().ip.map_or_else(|| host.to_string(), |ip| ip.to_string()));
        }
        ips
    }

    /// Starts a lookup if one is due. Returns until when to wait for the answer, and where it comes.
    fn ask(&self, name: &str) -> (Instant, watch::Receiver<Answer>) {
        let now = Instant::now();
        let mut hosts = self.hosts.lock().unwrap_or_else(PoisonError::into_inner);
        if hosts.len() > AGENTS {
            hosts.clear();
        }
        let host = hosts.entry(name.into()).or_insert_with(|| {
            let answer = watch::Sender::default();
            self.look_up(name, answer.clone());
            Host { first_asked: now, last_asked: now, answer }
        });
        if now - host.last_asked > LIFETIME {
            host.last_asked = now;
            self.look_up(name, host.answer.clone());
        }
        (host.first_asked + self.patience, host.answer.subscribe())
    }

    fn look_up(&self, name: &str, answer: watch::Sender<Answer>) {
        if let Ok(ip) = name.parse() {
            answer.send_replace(Answer { ip: Some(ip), has_come: true });
            return;
        }
        let (name, lookup, turns) = (name.to_owned(), self.lookup.clone(), self.turns.clone());
        tokio::spawn(async move {
            let _turn = turns.acquire().await;
            let ip = lookup(name).await;
            answer.send_modify(|old| *old = Answer { ip: ip.or(old.ip), has_come: true });
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Barrier;
    use tokio::time::timeout;

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);

    /// No lookup ends until `together` parties wait at the barrier. Host `hN` is at 10.0.0.N.
    fn resolver(patience: Duration, together: usize) -> (Resolver, Arc<Barrier>) {
        let barrier = Arc::new(Barrier::new(together));
        let shared = barrier.clone();
        let lookup: Arc<Lookup> = Arc::new(move |host| {
            let barrier = shared.clone();
            Box::pin(async move {
                barrier.wait().await;
                host.replace('h', "10.0.0.").parse().ok()
            })
        });
        (Resolver::new(patience, lookup), barrier)
    }

    #[tokio::test]
    async fn hosts_are_looked_up_side_by_side_and_once() {
        let (resolver, _) = resolver(NEVER, 3);
        for _ in 0..2 {
            let ips = resolver.ips_of(&["h1", "h2", "h1", "unknown", "::1"]);
            let ips = timeout(Duration::from_secs(60), ips).await.unwrap();
            assert_eq!(ips, ["10.0.0.1", "10.0.0.2", "10.0.0.1", "unknown", "::1"]);
        }
    }

    #[tokio::test]
    async fn a_slow_lookup_is_not_waited_for_and_serves_later_offers() {
        let (resolver, barrier) = resolver(Duration::from_millis(1), 2);
        assert_eq!(resolver.ips_of(&["h1"]).await, ["h1"]);
        barrier.wait().await;
        resolver.ask("h1").1.wait_for(|answer| answer.has_come).await.unwrap();
        assert_eq!(resolver.ips_of(&["h1"]).await, ["10.0.0.1"]);
    }
}
