//! Puts the allocator's diagnosis into sentences: what a demand waits for. `advice.rs` says what would help.

use std::time::Duration;

use offerd_allocator::Diagnosis;
use offerd_model::explanation::{Cause, Wait};
use offerd_model::{Capabilities, Time, format_duration};
use offerd_resources::Kind;

use crate::demands::Spec;
use crate::policy::Policy;

pub(super) struct ExplanationText<'a> {
    pub(super) diagnosis: &'a Diagnosis,
    /// Those of the demand's needs that rule out some agent.
    pub(super) unmet_needs: Capabilities,
    pub(super) demand: &'a Spec,
    pub(super) is_job: bool,
    pub(super) policy: &'a Policy,
    pub(super) now: Time,
}

impl ExplanationText<'_> {
    pub(super) fn summary(&self) -> String {
        match self.diagnosis.expected_start.filter(|_| self.diagnosis.wait != Wait::Claim) {
            Some(start) => {
                format!("{}; it should start {}", self.cause(), start.describe(self.now))
            }
            None => self.cause(),
        }
    }

    fn cause(&self) -> String {
        let (role, shape) = (&self.demand.role, format!("{:#}", self.demand.shape));
        let left = self.diagnosis.until.map(|until| {
            format_duration(Duration::from_secs((until - self.now).as_secs_f64().ceil() as u64))
        });
        let timed =
            |text: &str| left.as_ref().map(|left| format!("{text} {left}")).unwrap_or_default();
        let serving = self
            .demand
            .placement
            .gang
            .map_or(format!("task of {shape}"), |size| format!("gang of {size} times {shape}"));
        match self.diagnosis.wait {
            Wait::Nothing if self.demand.placement.gang.is_some() => {
                "a gang is on offer, and the next follows when that is answered".into()
            }
            Wait::Nothing => "it has all that it asked for, or has it on offer".into(),
            Wait::NeverFits if self.diagnosis.agents.is_empty() => {
                "the cluster has no agents".into()
            }
            Wait::NeverFits if self.all_are(Cause::Disconnected) => "no agent is connected".into(),
            Wait::NeverFits
                if !self.all_are(Cause::TooSmall)
                    && let Some(size) = self.demand.placement.gang =>
            {
                let within = if self.demand.placement.constraints.is_empty() {
                    ""
                } else {
                    " within its constraints"
                };
                format!("the cluster could never fit {size} tasks of {shape} at once{within}")
            }
            Wait::NeverFits => format!("no agent could ever fit {shape}"),
            Wait::Constraint => {
                let large = if self.short_of(Cause::TooSmall).is_some() {
                    " that is large enough"
                } else {
                    ""
                };
                let connected = if self.any_is(Cause::Disconnected) { " connected" } else { "" };
                let for_now =
                    if self.diagnosis.is_meetable { "with the tasks that run now, " } else { "" };
                format!("{for_now}no{connected} agent{large} {}", self.unmet_requirements())
            }
            Wait::Restart => format!(
                "the master has restarted, and waits{} for agents to report their tasks",
                timed(" up to")
            ),
            Wait::Preference => format!(
                "there is room, and it waits{} for an agent that {}",
                timed(" up to"),
                self.unmet_requirements()
            ),
            Wait::Limit => match &self.diagnosis.limited_by {
                Some(limited) => format!(
                    "one more {serving} would pass the limit of role {limited}, {:#}",
                    self.policy.roles[limited].limit
                ),
                None => format!("role {role} is at its limit"),
            },
            Wait::Guarantee => match &self.diagnosis.unused_guarantee {
                None => {
                    format!("it takes only guaranteed resources, and role {role} has no guarantee")
                }
                Some(unused) if self.demand.shape.iter().any(|(kind, _)| unused.get(kind) == 0) => {
                    format!(
                        "it takes only guaranteed resources, and role {role} has no unused guarantee \
                     for a {serving}"
                    )
                }
                Some(unused) => format!(
                    "it takes only guaranteed resources, and the unused guarantee of role {role} \
                     comes to {unused:#}, which does not cover a {serving}"
                ),
            },
            Wait::BackOff => format!(
                "its framework has wasted offers or holds, and is backing off{}",
                timed(" for")
            ),
            Wait::Lending => {
                format!("it takes only borrowed resources, and no agent lends room for a {serving}")
            }
            Wait::Declined if self.is_job => {
                "there is room only on agents where its tasks have lately failed, which it avoids for a while".into()
            }
            Wait::Declined => "there is room, and its framework has declined it".into(),
            Wait::Claim => format!(
                "it is owed room, which is taken back for it{} unless tasks end first",
                timed(" in")
            ),
            Wait::Victims => "tasks are stopping to make room for it".into(),
            Wait::Patience => {
                "it is owed room, and waits for tasks that would lose their work".into()
            }
            Wait::Queue => "it is behind other jobs of the same person".into(),
            Wait::Drain => {
                let basis =
                    if self.demand.timeout.is_some() { "by its timeout" } else { "by a guess" };
                format!(
                    "the agents where it could start are to be drained before a task would end, going {basis}"
                )
            }
            Wait::Gathering if self.diagnosis.expected_start.is_some() => {
                format!("it is next in line, and room for a {serving} is gathering as tasks end")
            }
            Wait::Gathering if self.demand.placement.gang.is_some() => format!(
                "the gang is too large to revoke for, so room is gathering as tasks end{}",
                timed(", for up to")
            ),
            Wait::Gathering => format!(
                "{shape} is too large to revoke for, so room is gathering on one agent as tasks \
                 end{}",
                timed(", for up to")
            ),
            _ if self.all_are(Cause::Disconnected) => "no agent is connected".into(),
            _ if let Some(agents) = self.all_that_suit(Cause::Draining) => {
                format!("{agents} is draining")
            }
            _ if let Some(agents) = self.all_that_suit(Cause::SetAside) => {
                format!("{agents} is set aside, for a fault of its machine")
            }
            _ if let Some((fitting, size)) =
                self.diagnosis.tasks_that_fit.zip(self.demand.placement.gang) =>
            {
                format!(
                    "there is room for {fitting} of the gang's {size} tasks, and it has no claim to \
                     the rest{}",
                    timed(" for")
                )
            }
            _ => {
                let meeting = if !self.unmet_constraints().is_empty() {
                    " that meets its constraints".into()
                } else if !self.unmet_needs.is_empty() {
                    format!(" that can {}", self.unmet_needs.actions())
                } else {
                    String::new()
                };
                format!(
                    "no agent{meeting} has {shape} free, and it may revoke nothing that would \
                     make room{}",
                    timed(" for")
                )
            }
        }
    }

    /// The resource that most agents with this cause are short of.
    fn short_of(&self, cause: Cause) -> Option<&Kind> {
        self.diagnosis.agents.iter().find(|count| count.cause == cause)?.resource.as_ref()
    }

    /// For example "meets `rack=a` and can copy files".
    fn unmet_requirements(&self) -> String {
        let (constraints, needs) =
            (self.unmet_constraints().join(" and "), self.unmet_needs.actions());
        match (constraints.is_empty(), needs.is_empty()) {
            (_, true) => format!("meets {constraints}"),
            (true, false) => format!("can {needs}"),
            (false, false) => format!("meets {constraints} and can {needs}"),
        }
    }

    /// The constraint that rules out the most agents comes first.
    pub(super) fn unmet_constraints(&self) -> Vec<String> {
        self.diagnosis
            .agents
            .iter()
            .filter_map(|count| Some(format!("`{}`", count.constraint.as_ref()?)))
            .collect()
    }

    pub(super) fn any_is(&self, cause: Cause) -> bool {
        self.diagnosis.agents.iter().any(|count| count.cause == cause)
    }

    /// If every agent that could ever run the demand has this cause: the words for those agents.
    fn all_that_suit(&self, cause: Cause) -> Option<&'static str> {
        let mut causes = self.diagnosis.agents.iter().map(|count| count.cause);
        let never_suits = [Cause::TooSmall, Cause::Constraint, Cause::Incapable];
        let holds =
            self.any_is(cause) && causes.all(|each| each == cause || never_suits.contains(&each));
        holds.then_some(if self.all_are(cause) {
            "every agent"
        } else {
            "every agent that suits it"
        })
    }

    pub(super) fn all_are(&self, cause: Cause) -> bool {
        self.diagnosis.agents.iter().all(|count| count.cause == cause)
    }
}
