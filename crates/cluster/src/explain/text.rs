//! Puts the allocator's diagnosis into sentences: what a demand waits for, and what would help.

use std::time::Duration;

use offerd_allocator::Diagnosis;
use offerd_model::explanation::{Cause, Wait};
use offerd_model::{Capabilities, Class, Classes, Time, format_duration};
use offerd_resources::{Kind, Thousandths};

use crate::demands::Spec;
use crate::policy::Policy;

pub(super) struct ExplanationText<'a> {
    pub(super) diagnosis: &'a Diagnosis,
    /// Those of the demand's needs that rule out some agent.
    pub(super) unmet_needs: Capabilities,
    pub(super) demand: &'a Spec,
    pub(super) policy: &'a Policy,
    pub(super) now: Time,
}

impl ExplanationText<'_> {
    pub(super) fn summary(&self) -> String {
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
                Some(unused) if unused.is_zero() => format!(
                    "it takes only guaranteed resources, and role {role} has no unused guarantee \
                     for a {serving}"
                ),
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
            Wait::Declined => "there is room, and its framework has declined it".into(),
            Wait::Claim => format!(
                "it is owed room, which is taken back for it{} unless tasks end first",
                timed(" in")
            ),
            Wait::Victims => "tasks are stopping to make room for it".into(),
            Wait::Gathering if self.demand.placement.gang.is_some() => format!(
                "the gang is too large to revoke for, so room is gathering as tasks end{}",
                timed(", for up to")
            ),
            Wait::Gathering => format!(
                "{shape} is too large to revoke for, so room is gathering on one agent as tasks \
                 end{}",
                timed(", for up to")
            ),
            Wait::LostATask => {
                format!("it has lately lost a task, so it takes only free room{}", timed(" for"))
            }
            _ if self.all_are(Cause::Disconnected) => "no agent is connected".into(),
            _ if self.all_are(Cause::Draining) => "every agent is draining".into(),
            _ if self.all_are(Cause::SetAside) => {
                "every agent is set aside, for failing to start tasks".into()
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

    pub(super) fn advice(&self) -> Vec<String> {
        let role = &self.demand.role;
        let mut advice = Vec::new();
        match (self.diagnosis.wait, &self.diagnosis.limited_by) {
            (Wait::NeverFits, _)
                if !self.all_are(Cause::TooSmall) && self.demand.placement.gang.is_some() =>
            {
                advice.push("Use a smaller gang, or add agents.".into())
            }
            // Only its needs rule agents out, and the advice on those is added below.
            (Wait::Constraint, _)
                if self.any_is(Cause::Incapable) && !self.any_is(Cause::Constraint) => {}
            (Wait::Constraint, _) if self.diagnosis.is_meetable => advice.push(
                "Wait for tasks that the constraint counts to end, or for one with a label that \
                 it wants to be near."
                    .into(),
            ),
            (Wait::Restart, _) => advice.push(
                "Nothing is needed. `offerd agent list` shows the agents that are awaited.".into(),
            ),
            (Wait::Constraint, _) => advice.push(
                "Loosen the constraint, or add an agent that meets it. `offerd agent list` shows \
                 the attributes."
                    .into(),
            ),
            (Wait::Preference, _) => advice
                .push("Nothing is needed. A shorter `--prefer-for` would start it sooner.".into()),
            (Wait::NeverFits, _) => match self.short_of(Cause::TooSmall) {
                Some(kind) => advice.push(format!(
                    "Ask for less {kind} for each task, or add an agent that has enough."
                )),
                None => advice.push("Start an agent: `offerd agent start`.".into()),
            },
            (Wait::Limit, Some(limited)) => {
                advice.push(format!("Raise the limit: `offerd role set {limited} --limit RES`."))
            }
            (Wait::Guarantee, _) => {
                advice.push(format!(
                    "Raise the guarantee: `offerd role set {role} --guarantee RES`. A resource \
                     that it does not name is covered to the same fraction of the cluster."
                ));
                advice.push("Take revocable resources too: leave out `--guaranteed`.".into());
            }
            (Wait::BackOff, _) => advice.push(
                "Have the framework answer each offer promptly, and ask only for what it will use."
                    .into(),
            ),
            (Wait::Declined, _) => advice.push(
                "Have the framework state its demand again, which clears its filters.".into(),
            ),
            (Wait::Claim, _) => advice.push(
                "Nothing is needed. `offerd config set revoke-after DUR` sets this wait.".into(),
            ),
            (Wait::Victims, _) => advice.push(
                "Nothing is needed. A role's `--max-grace` caps how long its tasks take to stop."
                    .into(),
            ),
            (Wait::Lending, _) => {
                advice.push("`offerd agent list` shows what each agent lends.".into())
            }
            (Wait::Gathering, _) => advice.push("Smaller tasks would start sooner.".into()),
            (Wait::Room | Wait::LostATask, _) => self.advise_on_a_full_cluster(&mut advice),
            _ => {}
        }
        let lacks_agents =
            matches!(self.diagnosis.wait, Wait::Room | Wait::LostATask | Wait::Constraint);
        if lacks_agents && self.any_is(Cause::Incapable) {
            advice.push(format!(
                "Upgrade the agents that are too old to {}: `offerd agent list` shows their \
                 releases. An upgraded agent replaces its keeper once it has no tasks.",
                self.unmet_needs.actions()
            ));
        }
        if lacks_agents && self.any_is(Cause::SetAside) {
            advice.insert(
                0,
                "Mend the agents that are set aside: `offerd agent show NAME` says how they fail."
                    .into(),
            );
        }
        if lacks_agents && self.any_is(Cause::Draining) {
            advice.insert(
                0,
                "Put a draining agent back in service: `offerd agent resume NAME`.".into(),
            );
        }
        if lacks_agents && self.any_is(Cause::Disconnected) {
            advice.insert(
                0,
                "Bring back the agents that are not connected: `offerd agent list` shows them."
                    .into(),
            );
        }
        advice
    }

    fn advise_on_a_full_cluster(&self, advice: &mut Vec<String>) {
        let role = &self.demand.role;
        let outranked = self.short_of(Cause::WithinShare);
        if let (Some((deciding, share)), Some(lacking)) = (&self.diagnosis.deciding, outranked)
            && deciding != lacking
        {
            advice.push(format!(
                "The share of {role} is decided by its {:.0}% of {deciding}, though it waits for \
                 {lacking}. `offerd config set fair-resources {lacking}` would count only \
                 {lacking}, for every role.",
                share * 100.0
            ));
        }
        let (factor, is_gang) =
            (self.diagnosis.weight_factor, self.demand.placement.gang.is_some());
        if is_gang && self.diagnosis.others_hold_revocable {
            advice.push(format!(
                "A gang claims by its share with all its tasks. Use a smaller one, or raise the \
                 weight of {role}."
            ));
        }
        if let Some(factor) = factor.filter(|_| outranked.is_some()) {
            let weight =
                self.policy.roles.get(role).map(|policy| policy.weight).unwrap_or_default();
            advice.push(match role.parent() {
                Some(parent) => {
                    format!("Raise the weight of {role} against its siblings, or that of {parent}.")
                }
                None => format!(
                    "Raise its weight: `offerd role set {role} --weight {} --dry-run` shows what \
                     that would do.",
                    just_above(weight.thousandths() as f64 * factor)
                ),
            });
        }
        if self.short_of(Cause::MinRun).is_some() {
            advice.push(
                "Lower the `--min-run` of the roles that hold the room: `offerd role export` \
                 shows it."
                    .into(),
            );
        }
        let by_guarantee = [Cause::WithinShare, Cause::MinRun, Cause::Gathering]
            .into_iter()
            .any(|cause| self.short_of(cause).is_some());
        if by_guarantee
            && self.demand.classes != Classes::REVOCABLE
            && self.diagnosis.others_hold_revocable
        {
            advice.push(format!(
                "A guarantee takes room whatever the ranks: `offerd role set {role} --guarantee \
                 RES`."
            ));
        }

        let (idle, needed) =
            (self.diagnosis.unborrowed.get(&Kind::CPUS), self.demand.shape.get(&Kind::CPUS));
        if self.demand.classes.contains(Class::Borrowed) {
            advice.push("It also borrows, and no agent lends room for it: `offerd agent list` shows what each lends.".into());
        } else if (1..=idle).contains(&needed) && self.demand.classes != Classes::GUARANTEED {
            advice.push(format!(
                "Agents lend {} idle cpus, which `--borrow` would take too.",
                Thousandths(idle)
            ));
        }

        let lacking = self
            .diagnosis
            .agents
            .iter()
            .filter(|count| count.cause != Cause::TooSmall)
            .find_map(|count| count.resource.as_ref());
        advice.extend(
            lacking.map(|kind| format!("Wait for tasks to end, or add agents with more {kind}.")),
        );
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
    fn unmet_constraints(&self) -> Vec<String> {
        self.diagnosis
            .agents
            .iter()
            .filter_map(|count| Some(format!("`{}`", count.constraint.as_ref()?)))
            .collect()
    }

    fn any_is(&self, cause: Cause) -> bool {
        self.diagnosis.agents.iter().any(|count| count.cause == cause)
    }

    fn all_are(&self, cause: Cause) -> bool {
        self.diagnosis.agents.iter().all(|count| count.cause == cause)
    }
}

/// The next weight with two significant digits.
fn just_above(thousandths: f64) -> Thousandths {
    let floor = (thousandths * (1.0 + 1e-9)).clamp(1.0, 9.9e8) as u64;
    let step = 10_u64.pow(floor.ilog10().saturating_sub(1));
    Thousandths((floor / step + 1) * step)
}
