//! The metrics that only a leader has.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use offerd_model::shortage::Shortage;
use offerd_model::views::{AgentState, AgentView, ClusterView, RoleView, StoreState, StoreView};
use offerd_model::{LendingState, Usage, limits};
use offerd_resources::{Kind, Resources};
use tokio::sync::watch;
use tonic::Status;

use super::metric_set::MetricSet;
use crate::controllers::Directory;
use crate::driver::{DriverHandle, FairShareCache};
use crate::election::LeaderStatus;
use crate::stores::StoreHealth;

/// Where a scrape gets the figures of one term.
#[derive(Debug, Clone)]
pub(crate) struct LeaderMetrics {
    driver: DriverHandle,
    fair_shares: FairShareCache,
    status: watch::Receiver<LeaderStatus>,
    store: StoreHealth,
    services: watch::Receiver<Directory>,
}

impl LeaderMetrics {
    pub(crate) fn new(
        driver: DriverHandle,
        fair_shares: FairShareCache,
        status: watch::Receiver<LeaderStatus>,
        store: StoreHealth,
        services: watch::Receiver<Directory>,
    ) -> Self {
        Self { driver, fair_shares, status, store, services }
    }

    /// Fails if the term has ended.
    pub(super) async fn collect(&self) -> Result<MetricSet, Status> {
        let mut metrics = MetricSet::default();
        let cluster = self.driver.read(|cluster, _| cluster.status("")).await?;
        let standbys = self.status.borrow().standbys().len();
        metrics.add("standbys", "Masters that stand by.", &[], standbys as f64);
        add_store(&mut metrics, &self.store.view());
        add_cluster(&mut metrics, &cluster);
        let shortages = self.driver.read(|cluster, _| cluster.shortages()).await?;
        add_demand(&mut metrics, &shortages, &cluster.capacity);
        add_services(&mut metrics, &self.services.borrow());

        let agents = self.driver.pages(|cluster, after, _| cluster.agents(after));
        let sums = agents.try_fold(AgentSums::default(), async |sums, page| {
            Ok(page.iter().fold(sums, AgentSums::with))
        });
        let sums = sums.await?;
        add_agents(&mut metrics, &sums, &cluster.capacity);

        let mut roles: Vec<_> =
            self.driver.pages(|cluster, after, _| cluster.roles(after)).try_concat().await?;
        roles.sort_by(|a, b| b.share.total_cmp(&a.share).then(b.waiting.cmp(&a.waiting)));
        let omitted = roles.len().saturating_sub(limits::METRIC_ROLES);
        metrics.add(
            "roles_omitted",
            "Roles with no metrics, as others have larger shares.",
            &[],
            omitted as f64,
        );
        let fair = self.fair_shares.get().await?;
        for role in roles.iter().take(limits::METRIC_ROLES) {
            let fair_share = fair.with_children.get(&role.name).copied().unwrap_or(0.0);
            add_role(&mut metrics, role, fair_share, &cluster.capacity);
        }
        Ok(metrics)
    }
}

fn add_store(metrics: &mut MetricSet, store: &StoreView) {
    let is = |state| f64::from(store.state == state);
    for (name, help, value) in [
        ("store_failing", "1 if the store refuses writes.", is(StoreState::Failing)),
        ("store_nearly_full", "1 if it will soon run out of room.", is(StoreState::NearlyFull)),
        (
            "store_used_bytes",
            "What is used of its disk, or of etcd's quota.",
            store.used_bytes as f64,
        ),
        ("store_capacity_bytes", "The size of that disk or quota.", store.capacity_bytes as f64),
    ] {
        metrics.add(name, help, &[], value);
    }
}

fn add_cluster(metrics: &mut MetricSet, cluster: &ClusterView) {
    metrics.add(
        "suspended",
        "1 if the leader starts nothing, as it has lost etcd.",
        &[],
        cluster.suspended.is_some().into(),
    );
    metrics.add(
        "frameworks",
        "Frameworks that are connected or may return.",
        &[],
        cluster.frameworks as f64,
    );
    metrics.add("tasks", "Tasks that have not ended.", &[], cluster.tasks as f64);
    metrics.add(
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
        metrics.add_each(name, help, &[], &cluster.capacity, amounts);
    }
    let used = measured(cluster.used);
    metrics.add_each("used", "What agents measure of their tasks.", &[], &used, &used);
}

fn add_demand(metrics: &mut MetricSet, shortages: &[Shortage], capacity: &Resources) {
    let tasks =
        shortages.iter().map(|shortage| shortage.count as f64).fold(0.0, |sum, count| sum + count);
    metrics.add(
        "demand_tasks",
        "Tasks that wait, and that more machines would let start.",
        &[],
        tasks,
    );
    let sum = shortages
        .iter()
        .fold(Resources::default(), |sum, shortage| sum.saturating_add(&shortage.total()));
    // With no agents there is no capacity, and an autoscaler must still find these two.
    let kinds = measured(Usage::default()).overridden_by(capacity).overridden_by(&sum);
    metrics.add_each("demand", "What those tasks ask for.", &[], &kinds, &sum);
}

fn add_services(metrics: &mut MetricSet, directory: &Directory) {
    for (service, _) in directory.values() {
        let labels = &[("role", service.role.as_str()), ("service", service.name.as_str())];
        metrics.add(
            "service_copies",
            "The copies that a service is to have.",
            labels,
            service.copies.into(),
        );
        metrics.add(
            "service_healthy",
            "Its copies that are healthy.",
            labels,
            service.healthy.into(),
        );
    }
}

fn add_agents(metrics: &mut MetricSet, sums: &AgentSums, kinds: &Resources) {
    for state in
        [AgentState::Active, AgentState::Draining, AgentState::SetAside, AgentState::Unreachable]
    {
        let count = sums.states.get(state.as_str()).copied().unwrap_or(0.0);
        metrics.add("agents", "Agents, by state.", &[("state", state.as_str())], count);
    }
    for cause in
        [LendingState::MemoryPressure, LendingState::IoPressure, LendingState::OwnersWaiting]
    {
        let count = sums.lending.get(cause.as_str()).copied().unwrap_or(0.0);
        metrics.add(
            "agents_under_pressure",
            "Agents that have stopped lending, by cause.",
            &[("cause", cause.as_str())],
            count,
        );
    }
    metrics.add_each(
        "stranded",
        "What is free, and of no use to any shape that waits.",
        &[],
        kinds,
        &sums.stranded,
    );
}

fn add_role(metrics: &mut MetricSet, role: &RoleView, fair_share: f64, kinds: &Resources) {
    let (labels, used) = (&[("role", role.name.as_str())], measured(role.used));
    for (name, help, value) in [
        ("role_weight", "A role's weight.", role.policy.weight.thousandths() as f64 / 1000.0),
        (
            "role_share",
            "Its dominant share. Each figure of a role includes its children.",
            role.share,
        ),
        ("role_fair_share", "The share that it is owed, given what all roles want.", fair_share),
        ("role_tasks", "Its tasks that have not ended.", role.tasks as f64),
        ("role_waiting", "The tasks that it wants and has not got.", role.waiting as f64),
        (
            "role_revocations_total",
            "Its tasks revoked or evicted, since it came into use.",
            role.revocations as f64,
        ),
    ] {
        metrics.add(name, help, labels, value);
    }
    metrics.add_each("role_allocated", "What its tasks hold.", labels, kinds, &role.allocated);
    metrics.add_each("role_used", "What its tasks use.", labels, &used, &used);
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
