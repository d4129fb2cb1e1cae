//! Acts on the typed changes that the tasks and the allocator report.

use std::collections::BTreeMap;

use offerd_allocator::Decision;
use offerd_model::agent::{Order, Stop};
use offerd_model::framework::Event;
use offerd_model::{FrameworkId, Offer, TaskId, Time};
use offerd_resources::Ports;

use super::Cluster;
use crate::messages;
use crate::offers::OpenOffer;
use crate::outbox::Notice;
use crate::ports;
use crate::tasks::{Lifecycle, TaskChange};

impl Cluster {
    /// Changes some tasks, and passes on all that follows.
    pub(super) fn change_tasks(&mut self, now: Time, change: impl FnOnce(&mut Lifecycle<'_>)) {
        let mut lifecycle = Lifecycle::new(&mut self.tasks, &self.policy, now);
        change(&mut lifecycle);
        for change in lifecycle.finish() {
            self.pass_on(change, now);
        }
    }

    /// Tells the allocator, the agent, the framework and the history of one change to a task.
    pub(super) fn pass_on(&mut self, change: TaskChange, now: Time) {
        match change {
            TaskChange::Launched { agent, start } => {
                self.usage.note_task_added(&start.record.role);
                if !start.record.volumes.is_empty() {
                    self.demands.doubt_conditions();
                }
                self.agents.send_forgets(agent, &mut self.outbox);
                self.outbox.order(self.agents[agent].link(), Order::Start(start));
            }
            TaskChange::Adopted(task) => {
                self.usage.note_task_added(&self.tasks[task].record().role)
            }
            TaskChange::Updated { agent, record, status } => {
                let update = messages::task_update(&record, status, &self.agents[agent]);
                self.tell(record.framework, update);
            }
            TaskChange::Amended { agent, record } => {
                self.outbox.order(self.agents[agent].link(), Order::Amend(record))
            }
            TaskChange::Revoked { record, grant, why } => {
                if let Some(grant) = grant {
                    self.allocator.revoke_task(grant);
                }
                let (role, agent) = (record.role.clone(), record.agent.clone());
                self.outbox.notify(Notice::TaskRevoked { task: record.id, role, agent, why });
            }
            TaskChange::PauseChanged { record, why } => {
                let (task, role, agent) = (record.id, record.role.clone(), record.agent.clone());
                self.outbox.notify(match why {
                    Some(why) => Notice::TaskPaused { task, role, agent, why },
                    None => Notice::TaskResumed { task, role, agent },
                });
            }
            TaskChange::Stopping { task, agent, grant, reason, grace } => {
                self.allocator.stop_task(grant);
                let agent = &self.agents[agent];
                self.outbox.order(
                    agent.link(),
                    Order::Stop(Stop { task, reason: agent.stop_reason(reason), grace }),
                );
            }
            TaskChange::Released(grant) => self.allocator.end_task(grant, now),
            TaskChange::Ended(task) => {
                let task = &self.tasks[task];
                self.usage.note_task_ended(task, now);
                self.lost_work.note_end(task, now);
                if !task.record().volumes.is_empty() {
                    self.demands.doubt_conditions();
                }
                if self.outbox.keeps_history()
                    && let Some(entry) = task.history_entry(now)
                {
                    self.outbox.add_to_history(entry);
                }
            }
            // A removed framework will never acknowledge it, so the master does.
            TaskChange::AwaitsAcknowledgement { task, framework } => {
                if self.frameworks.is_removal_stored(framework) {
                    self.acknowledge(task);
                    self.forget_framework_if_done(framework);
                }
            }
        }
    }

    /// Lets everyone forget a task of a framework, if the task has ended.
    pub(super) fn acknowledge(&mut self, id: TaskId) {
        let task = &self.tasks[id];
        if task.is_live() {
            return;
        }
        self.operator_stops.drop_if(&task.record().agent, |other| other == id, &mut self.store);
        self.agents.forget_task(task.agent(), id, &mut self.outbox);
        self.tasks.acknowledge(id);
    }

    /// Carries out what the allocator has decided since the last call.
    ///
    /// The allocator decides in its rounds, but also when an agent goes offline, a demand is withdrawn or an offer is
    /// answered: it may then rescind other offers. So this is called after those too, before the offers are next read.
    pub(super) fn carry_out_decisions(&mut self, now: Time) {
        let mut batches: BTreeMap<FrameworkId, Vec<Offer>> = BTreeMap::new();
        let mut broken_gangs = BTreeMap::new();
        for decision in self.allocator.take_decisions() {
            match decision {
                Decision::Offer { offer: grant, demand, agent, resources, class } => {
                    let (framework, ports) = (self.demands[demand].framework(), Ports::default());
                    let offer = OpenOffer {
                        grant,
                        framework,
                        demand,
                        agent,
                        resources,
                        ports,
                        class,
                        made_at: now,
                    };
                    batches.entry(framework).or_default().push(self.open_offer(offer));
                }
                Decision::Rescind { offer, reason } => {
                    let offer = self.offers.id_of(offer);
                    let framework = self.offers.close(offer).framework;
                    self.tell(framework, Event::Rescinded { offer, reason });
                }
                Decision::Revoke { task, grounds } => {
                    let id = self.tasks.id_of(task).expect("every booked task is in the table");
                    let record = self.tasks[id].record();
                    broken_gangs.extend(record.gang.map(|gang| (gang, id)));
                    let (reason, why) = messages::revocation(grounds, &record.role);
                    self.change_tasks(now, |tasks| tasks.stop(id, reason, &why, None));
                }
                Decision::Pause { task, grounds } => {
                    let id = self.tasks.id_of(task).expect("every booked task is in the table");
                    let (_, why) = messages::revocation(grounds, &self.tasks[id].record().role);
                    self.change_tasks(now, |tasks| tasks.set_paused(id, Some(why)));
                }
                Decision::Resume { task } => {
                    let id = self.tasks.id_of(task).expect("every booked task is in the table");
                    self.change_tasks(now, |tasks| tasks.set_paused(id, None));
                }
                Decision::Reclass { task, class } => {
                    let id = self.tasks.id_of(task).expect("every booked task is in the table");
                    self.change_tasks(now, |tasks| tasks.set_class(id, class));
                }
            }
        }
        // The allocator revokes a gang whole, but it does not know of the gang's tasks on unreachable agents.
        for id in broken_gangs.into_values() {
            self.change_tasks(now, |tasks| tasks.revoke_rest_of_gang(id, "was revoked"));
        }
        for (framework, offers) in batches {
            self.tell(framework, Event::Offers(offers));
        }
    }

    /// Gives an offer its id, and its port numbers if its demand asks for them.
    fn open_offer(&mut self, mut offer: OpenOffer) -> Offer {
        let id = self.ids.new_offer();
        if self.demands[offer.demand].spec().names_ports {
            let agent = &self.agents[offer.agent];
            let (all, busy) = (&agent.spec().ports, &agent.host_report().health.busy_ports);
            let taken = [self.tasks.ports_on(offer.agent), self.offers.ports_on(offer.agent)];
            let chosen = ports::choose(all, busy, taken, &offer.resources, id.serial());
            offer.ports = chosen.into_iter().map(|port| port..=port).collect();
        }
        let message = messages::offer(id, &offer, self.volume_rules(), &self.demands, &self.policy);
        self.demands.record_wait(offer.demand, &self.allocator, &mut self.outbox, offer.made_at);
        self.offers.open(id, offer);
        message
    }

    /// Answers the frameworks that have asked why a demand waits, and tells others of demands that no agent can meet.
    pub(super) fn send_explanations(&mut self, now: Time) {
        for key in self.demands.take_due_explanations(&self.allocator) {
            let why = self.explainer(now).explain_demand(key);
            self.demands.note_told(key, &why);
            self.demands.record_wait(key, &self.allocator, &mut self.outbox, now);
            self.tell(why.framework, Event::Waiting(why.into()));
        }
    }

    /// Sends an event to a framework, if it is connected.
    pub(super) fn tell(&mut self, framework: FrameworkId, event: Event) {
        self.outbox.tell(self.frameworks[framework].link(), event);
    }
}
