//! Prometheus metrics. A scrape reads the cluster page by page, as a listing does, so nothing is counted on
//! the path of a launch. `docs/monitoring.md` lists them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::header::CONTENT_TYPE;
use futures_util::TryStreamExt;
use offerd_model::views::{AgentState, AgentView, ClusterView, RoleView};
use offerd_model::{LendingState, Usage, VERSION, limits};
use offerd_resources::{Kind, Resources};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tonic::Status;

use crate::certificate::Certificate;
use crate::driver::Handle;
use crate::fair_shares::FairShareCache;
use crate::leadership::Office;

/// What a scrape needs of one term.
#[derive(Debug, Clone)]
pub(crate) struct Leader {
    pub(crate) driver: Handle,
    pub(crate) fair_shares: Arc<FairShareCache>,
    pub(crate) office: watch::Receiver<Office>,
    pub(crate) is_store_failing: Arc<AtomicBool>,
}

pub(crate) async fn serve(
    listener: TcpListener,
    leader: watch::Receiver<Option<Leader>>,
    certificate: Option<Arc<Certificate>>,
) {
    listener.local_addr().iter().for_each(|address| tracing::info!(%address, "serving metrics"));
    let one_at_a_time = Arc::new(Mutex::new(()));
    let scrape = move || async move {
        let _turn = one_at_a_time.lock().await;
        let (leader, mut sheet) = (leader.borrow().clone(), Sheet::default());
        let leads = match leader {
            Some(leader) => sheet.add_term(&leader).await.inspect_err(|_| sheet.0.clear()).is_ok(),
            None => false,
        };
        let is_expiring = certificate.is_some_and(|own| own.is_expiring());
        sheet.add("build_info", "The master's release.", &[("version", VERSION)], 1.0);
        sheet.add(
            "leader",
            "1 if this master leads. Only then has it figures of the cluster.",
            &[],
            leads.into(),
        );
        sheet.add(
            "certificate_expiring",
            "1 if its certificate expires within 14 days.",
            &[],
            is_expiring.into(),
        );
        let families = Vec::from_iter(sheet.0.into_values());
        let text = TextEncoder::new()
            .encode_to_string(&families)
            .expect("each family has a name and a metric");
        ([(CONTENT_TYPE, TEXT_FORMAT)], text)
    };
    _ = axum::serve(listener, axum::Router::new().route("/metrics", axum::routing::get(scrape)))
        .await;
}

#[derive(Default)]
struct Sheet(BTreeMap<&'static str, MetricFamily>);

impl Sheet {
    async fn add_term(&mut self, leader: &Leader) -> Result<(), Status> {
        let cluster = leader.driver.ask(|state, _| state.cluster.status("")).await?;
        let standbys = leader.office.borrow().standbys.len();
        self.add("standbys", "Masters that stand by.", &[], standbys as f64);
        let is_failing = leader.is_store_failing.load(Ordering::Relaxed);
        self.add(
            "store_failing",
            "1 if the last write to the store failed.",
            &[],
            is_failing.into(),
        );
        self.add_cluster(&cluster);

        let agents = leader.driver.pages(|cluster, after, _| cluster.agents(after));
        let sums = agents.try_fold(AgentSums::default(), async |sums, page| {
            Ok(page.iter().fold(sums, AgentSums::with))
        });
        self.add_agents(&sums.await?, &cluster.capacity);

        let mut roles: Vec<_> =
            leader.driver.pages(|cluster, after, _| cluster.roles(after)).try_concat().await?;
        roles.sort_by(|a, b| b.share.total_cmp(&a.share).then(b.waiting.cmp(&a.waiting)));
        let omitted = roles.len().saturating_sub(limits::METRIC_ROLES);
        self.add(
            "roles_omitted",
            "Roles with no metrics, as others have larger shares.",
            &[],
            omitted as f64,
        );
        let fair = leader.fair_shares.get(&leader.driver).await?;
        for role in roles.iter().take(limits::METRIC_ROLES) {
            self.add_role(
                role,
                fair.with_children.get(&role.name).copied().unwrap_or(0.0),
                &cluster.capacity,
            );
        }
        Ok(())
    }

    fn add_cluster(&mut self, cluster: &ClusterView) {
        self.add(
            "suspended",
            "1 if the leader starts nothing, as it has lost etcd.",
            &[],
            cluster.suspended.is_some().into(),
        );
        self.add(
            "frameworks",
            "Frameworks that are connected or may return.",
            &[],
            cluster.frameworks as f64,
        );
        self.add("tasks", "Tasks that have not ended.", &[], cluster.tasks as f64);
        self.add(
            "revocations_total",
            "Tasks revoked or evicted in this term.",
            &[],
            cluster.revocations as f64,
        );
        for (name, help, amounts) in [
            ("capacity", "What the agents have.", &cluster.capacity),
            ("allocated", "What tasks hold.", &cluster.allocated),
            ("offered", "What is on offer, or held for a demand.", &cluster.offered),
            ("lendable", "Idle allocation that can be lent.", &cluster.lendable),
            ("borrowed", "What tasks have borrowed.", &cluster.borrowed),
        ] {
            self.add_each(name, help, &[], &cluster.capacity, amounts);
        }
        let used = measured(cluster.used);
        self.add_each("used", "What agents measure of their tasks.", &[], &used, &used);
    }

    fn add_agents(&mut self, sums: &AgentSums, kinds: &Resources) {
        for state in [
            AgentState::Active,
            AgentState::Draining,
            AgentState::SetAside,
            AgentState::Unreachable,
        ] {
            let count = sums.states.get(state.as_str()).copied().unwrap_or(0.0);
            self.add("agents", "Agents, by state.", &[("state", state.as_str())], count);
        }
        for cause in
            [LendingState::MemoryPressure, LendingState::IoPressure, LendingState::OwnersWaiting]
        {
            let count = sums.lending.get(cause.as_str()).copied().unwrap_or(0.0);
            self.add(
                "agents_under_pressure",
                "Agents that have stopped lending, by cause.",
                &[("cause", cause.as_str())],
                count,
            );
        }
        self.add_each(
            "stranded",
            "What is free, and of no use to any shape that waits.",
            &[],
            kinds,
            &sums.stranded,
        );
    }

    fn add_role(&mut self, role: &RoleView, fair_share: f64, kinds: &Resources) {
        let (labels, used) = (&[("role", role.name.as_str())], measured(role.used));
        for (name, help, value) in [
            ("role_weight", "A role's weight.", role.policy.weight.thousandths() as f64 / 1000.0),
            (
                "role_share",
                "Its dominant share. Each figure of a role includes its children.",
                role.share,
            ),
            (
                "role_fair_share",
                "The share that it is owed, given what all roles want.",
                fair_share,
            ),
            ("role_tasks", "Its tasks that have not ended.", role.tasks as f64),
            ("role_waiting", "The tasks that it wants and has not got.", role.waiting as f64),
            (
                "role_revocations_total",
                "Its tasks revoked or evicted, since it came into use.",
                role.revocations as f64,
            ),
        ] {
            self.add(name, help, labels, value);
        }
        self.add_each("role_allocated", "What its tasks hold.", labels, kinds, &role.allocated);
        self.add_each("role_used", "What its tasks use.", labels, &used, &used);
    }

    /// One series for each of `kinds`, in bytes for sizes and else in units.
    fn add_each(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[(&str, &str)],
        kinds: &Resources,
        amounts: &Resources,
    ) {
        for (kind, _) in kinds.iter() {
            let value = amounts.get(kind) as f64 / if kind.is_size() { 1.0 } else { 1000.0 };
            self.add(name, help, &[labels, &[("resource", kind.name())]].concat(), value);
        }
    }

    /// As is the custom, a name that ends in `_total` is a counter's.
    fn add(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: f64) {
        let label = |&(name, value): &(&str, &str)| {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(value.into());
            label
        };
        let (family, mut metric) = (
            self.0.entry(name).or_default(),
            Metric::from_label(labels.iter().map(label).collect()),
        );
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            family.set_field_type(MetricType::COUNTER);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            family.set_field_type(MetricType::GAUGE);
        }
        family.set_name(format!("offerd_{name}"));
        family.set_help(help.into());
        family.mut_metric().push(metric);
    }
}

fn measured(used: Usage) -> Resources {
    Resources::from_iter([(Kind::CPUS, used.cpus), (Kind::MEM, used.mem)])
}

#[derive(Default)]
struct AgentSums {
    states: BTreeMap<&'static str, f64>,
    lending: BTreeMap<&'static str, f64>,
    stranded: Resources,
}

impl AgentSums {
    fn with(mut self, agent: &AgentView) -> Self {
        *self.states.entry(agent.state.as_str()).or_default() += 1.0;
        *self.lending.entry(agent.lending.state.as_str()).or_default() += 1.0;
        self.stranded = self.stranded.saturating_add(&agent.stranded);
        self
    }
}
