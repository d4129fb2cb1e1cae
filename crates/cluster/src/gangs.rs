//! Gangs: launching one, telling its tasks of each other, and ending one that is broken.

use offerd_allocator::AgentKey;
use offerd_model::agent::Start;
use offerd_model::framework::Launch;
use offerd_model::{
    DemandId, FrameworkId, Invalid, OfferId, Reason, TaskId, TaskSpec, TaskState, Time, limits,
};
use offerd_resources::{Kind, UNIT};

use crate::Cluster;
use crate::launches::Booking;

impl Cluster {
    /// The launches fill the slots of the offers, both in the order given.
    pub(crate) fn book_gang(
        &mut self,
        id: FrameworkId,
        name: &DemandId,
        offers: &[OfferId],
        launches: &[Launch],
        now: Time,
    ) -> Result<Booking, Invalid> {
        let demand = &self.frameworks[&id].demands[name];
        let size = demand.placement.gang.unwrap_or(1) as usize;
        let offers: Vec<_> = offers.iter().map(|offer| &self.offers[offer]).collect();
        let slots = offers
            .iter()
            .map(|offer| (offer.agent, offer.resources.count_of(&demand.shape) as usize));
        let whole = offers.iter().all(|offer| offer.demand == demand.key)
            && launches.iter().all(|launch| launch.demand == *name)
            && (launches.len(), slots.clone().map(|(_, slots)| slots).sum()) == (size, size);
        if !whole {
            return Err(Invalid::new(format!(
                "demand {name} is a gang of {size}: accept all its offers together, with {size} launches for it and no others"
            )));
        }
        if launches
            .iter()
            .filter_map(|launch| launch.spec.resources.as_ref())
            .any(|own| own.without_zeros() != demand.shape)
        {
            return Err(Invalid::new(
                "each task of a gang has the shape of its demand: leave out the launch's resources",
            ));
        }
        if launches.iter().any(|launch| !launch.spec.ports.is_empty()) {
            return Err(Invalid::new("the master chooses the ports of a gang: name none"));
        }
        slots.clone().try_for_each(|(agent, slots)| self.check_task_count(agent, slots))?;
        let agents: Vec<_> =
            slots.flat_map(|(agent, slots)| std::iter::repeat_n(agent, slots)).collect();
        let beside_host =
            ",".len() + ":65535".len() * (demand.shape.get(&Kind::PORTS) / UNIT) as usize;
        if agents
            .iter()
            .map(|agent| self.agents[agent.index()].spec.host.len() + beside_host)
            .sum::<usize>()
            > limits::PEERS_BYTES
        {
            let most = limits::PEERS_BYTES >> 10;
            return Err(Invalid::new(format!(
                "{} would pass {most} KiB: use fewer tasks or ports",
                TaskSpec::PEERS
            )));
        }
        let grants: Vec<_> = offers.iter().map(|offer| offer.grant).collect();
        let priorities: Vec<_> = launches.iter().map(|launch| launch.spec.priority).collect();
        let first = TaskId::new(self.term, self.serials.task + 1);
        let booked = self.allocator.launch_gang(&grants, &priorities, first, now);
        Ok(Booking { tasks: agents.into_iter().zip(booked).collect(), gang: Some(first) })
    }

    pub(crate) fn introduce_peers(&self, starts: &mut [(AgentKey, Start)]) {
        let address = |(agent, start): &(AgentKey, Start)| {
            let host = self.agents[agent.index()].spec.host.clone();
            start.record.ports.iter().fold(host, |address, port| format!("{address}:{port}"))
        };
        let peers = starts.iter().map(address).collect::<Vec<_>>().join(",");
        for (rank, (_, start)) in starts.iter_mut().enumerate() {
            start.spec.env.extend([
                (TaskSpec::RANK.into(), rank.to_string()),
                (TaskSpec::PEERS.into(), peers.clone()),
            ]);
        }
    }

    /// `mishap` is what happened to the task, as "was lost".
    pub(crate) fn revoke_rest_of_gang(&mut self, id: TaskId, mishap: &str, now: Time) {
        let Some(first) = self.tasks[&id].record.gang else { return };
        self.broken_gangs.extend((first.term() < self.term).then_some(first));
        let gang =
            self.tasks.range(first..).take_while(|(_, task)| task.record.gang == Some(first));
        let rest = gang
            .filter(|&(&other, task)| {
                other != id
                    && task.record.framework == self.tasks[&id].record.framework
                    && task.status.state != TaskState::Stopping
            })
            .map(|(&other, _)| other);
        for other in rest.collect::<Vec<_>>() {
            self.stop_task(
                other,
                Reason::Gang,
                format!("task {id} of its gang {mishap}"),
                None,
                now,
            );
        }
    }
}
