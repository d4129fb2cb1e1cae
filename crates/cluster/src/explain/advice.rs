//! Says what would help a waiting demand.
//!
//! A command is given only for a remedy that the allocator has tried. The rest follows from what ruled the agents out.

use offerd_allocator::{Absence, AgentKey, Remedy};
use offerd_model::explanation::{Cause, Wait};
use offerd_model::{Capability, RoleChange, RoleName, format_duration};
use offerd_resources::{Kind, Thousandths};

use super::text::ExplanationText;
use crate::agents::Agents;
use crate::policy::Planner;

/// How many agents one piece of advice names.
const NAMED_AGENTS: usize = 8;

pub(super) struct Advice<'a> {
    pub(super) text: &'a ExplanationText<'a>,
    pub(super) agents: &'a Agents,
    pub(super) planner: &'a Planner<'a>,
}

impl Advice<'_> {
    pub(super) fn lines(&self) -> Vec<String> {
        let remedies = self.text.diagnosis.remedies.iter().filter_map(|remedy| self.remedy(remedy));
        self.backfill()
            .into_iter()
            .chain(remedies)
            .chain(self.upgrade())
            .chain(self.for_the_wait())
            .collect()
    }

    fn remedy(&self, remedy: &Remedy) -> Option<String> {
        let role = &self.text.demand.role;
        Some(match remedy {
            Remedy::BringBack(agents) => {
                let steps = agents.iter().take(NAMED_AGENTS).map(|&agent| self.bring_back(agent));
                let more = match agents.len().saturating_sub(NAMED_AGENTS) {
                    0 => String::new(),
                    more => format!(" It needs {more} more of the agents that are out of service."),
                };
                steps.collect::<Vec<_>>().join(" ") + &more
            }
            Remedy::Limits(limits) => {
                let options = limits.iter().map(|(role, most)| (role, format!("--limit {most}")));
                format!("Raise the limit: {}.", role_commands(options))
            }
            Remedy::FairResources { only: kind, deciding, share } => {
                format!(
                    "The share of {role} is decided by its {:.0}% of {deciding}, though it waits for \
                     {kind}. Count only {kind}, for every role: `offerd config set fair-resources {kind}`.",
                    share * 100.0
                )
            }
            Remedy::Weights(weights) => {
                let options =
                    weights.iter().map(|(role, weight)| (role, format!("--weight {weight}")));
                format!("Raise its fair share by a task: {}.", role_commands(options))
            }
            Remedy::NoMinRun(roles) => {
                let options = roles.iter().map(|role| (role, "--min-run 0s".into()));
                format!(
                    "Let it revoke tasks that have only just started: {}.",
                    role_commands(options)
                )
            }
            Remedy::Guarantee(guarantee) => {
                let mut change = RoleChange::default();
                change.guarantee = Some(guarantee.clone());
                self.planner.set_role(role, &change, false).ok()?;
                let option = [(role, format!("--guarantee {guarantee}"))];
                format!("Guarantee it the room: {}.", role_commands(option.into_iter()))
            }
            Remedy::TakeRevocable => {
                "Take revocable resources too: leave out `--guaranteed`.".into()
            }
            Remedy::Borrow => format!(
                "Agents lend {} idle cpus, which `--borrow` would take too.",
                Thousandths(self.text.diagnosis.unborrowed.get(&Kind::CPUS))
            ),
        })
    }

    fn bring_back(&self, (key, absence): (AgentKey, Absence)) -> String {
        let name = &self.agents[key].spec().name;
        match absence {
            Absence::Draining => {
                format!("Put agent {name} back in service: `offerd agent resume {name}`.")
            }
            Absence::SetAside => format!(
                "Mend agent {name}, which is set aside: `offerd agent show {name}` says how it fails."
            ),
            Absence::Disconnected | Absence::Removed => {
                format!("Bring back agent {name}, which is not connected.")
            }
        }
    }

    fn backfill(&self) -> Option<String> {
        let is_held = matches!(self.text.diagnosis.wait, Wait::Room | Wait::Queue);
        (is_held && self.text.any_is(Cause::Gathering)).then(|| {
            "Room is being kept for a larger task. A `--timeout` that ends before that starts would let this use it.".into()
        })
    }

    fn upgrade(&self) -> Option<String> {
        let lacks_agents = matches!(self.text.diagnosis.wait, Wait::Room | Wait::Constraint);
        (lacks_agents && self.text.any_is(Cause::Incapable)).then(|| {
            let unmet = self.text.unmet_needs;
            if unmet.has(Capability::Containers) || unmet.has(Capability::ContainerGpus) {
                let mut specs = self.agents.list(None).map(|(_, key)| self.agents[key].spec());
                if let Some(spec) = specs.find(|spec| !unmet.without(spec.capabilities).is_empty()) {
                    let (name, lacks) = (&spec.name, unmet.without(spec.capabilities).actions());
                    return format!("`offerd agent show {name}` says why that agent cannot {lacks}.");
                }
            }
            format!(
                "Upgrade the agents that are too old to {}: `offerd agent list` shows their releases. An \
                 upgraded agent replaces its keeper once it has no tasks.",
                self.text.unmet_needs.actions()
            )
        })
    }

    fn for_the_wait(&self) -> Option<String> {
        let ExplanationText { diagnosis, demand, policy, .. } = self.text;
        let (shape, is_gang) = (format!("{:#}", demand.shape), demand.placement.gang.is_some());
        let constraints = self.text.unmet_constraints().join(" and ");
        Some(match diagnosis.wait {
            Wait::NeverFits if diagnosis.agents.is_empty() => {
                "Start an agent: `offerd agent start`.".into()
            }
            Wait::NeverFits if is_gang && !self.text.all_are(Cause::TooSmall) => {
                "Use a smaller gang, or add agents.".into()
            }
            Wait::NeverFits => {
                let kinds = diagnosis.agents.iter().filter_map(|count| count.resource.as_ref());
                let kinds = kinds.map(Kind::name).collect::<Vec<_>>().join(" or ");
                format!("Add an agent that has {shape}, or ask for less {kinds} for each task.")
            }
            // Only its needs rule agents out, and an upgrade is the advice on those.
            Wait::Constraint if constraints.is_empty() => return None,
            Wait::Constraint if diagnosis.is_meetable => format!(
                "Wait for the tasks that {constraints} goes by to start or end, or loosen that constraint."
            ),
            Wait::Constraint => format!(
                "Add an agent that meets {constraints}, or loosen that. `offerd agent list` shows the attributes."
            ),
            Wait::Restart => {
                "Nothing is needed. `offerd agent list` shows the agents that are awaited.".into()
            }
            Wait::Preference => {
                "Nothing is needed. A shorter `--prefer-for` would start it sooner.".into()
            }
            Wait::BackOff => {
                "Have the framework answer each offer promptly, and ask only for what it will use."
                    .into()
            }
            Wait::Declined if self.text.is_job => {
                "It tries them again by itself, within 5 minutes. `offerd task list` shows how its tasks failed.".into()
            }
            Wait::Declined => {
                "Have the framework state its demand again, which clears its filters.".into()
            }
            Wait::Claim => format!(
                "Nothing is needed. A claim waits for `revoke-after`, which is {}.",
                format_duration(policy.settings.revoke_after)
            ),
            Wait::Victims => {
                "Nothing is needed. A role's `--max-grace` caps how long its tasks take to stop."
                    .into()
            }
            Wait::Patience => format!(
                "Nothing is needed. To destroy that work sooner, give role {} a shorter `--max-wait`.",
                demand.role
            ),
            Wait::Queue => "Nothing is needed. A job with a higher `--priority` goes first.".into(),
            Wait::Drain => "Give it a `--timeout` that ends before the drain: `offerd agent list` shows when that is.".into(),
            Wait::Lending => {
                "Wait for an agent to lend enough: `offerd agent list` shows what each lends."
                    .into()
            }
            Wait::Limit => {
                format!("Wait for tasks of role {} to end.", diagnosis.limited_by.as_ref()?)
            }
            Wait::Room if let Some(fitting @ 1..) = diagnosis.tasks_that_fit => format!(
                "A gang of {fitting} would fit now. Otherwise wait for tasks to end, or add agents that have {shape}."
            ),
            Wait::Room if diagnosis.agents.iter().any(|count| is_busy(count.cause)) => {
                format!("Wait for tasks to end, or add agents that have {shape}.")
            }
            Wait::Room => format!("Add an agent that has {shape}."),
            _ => return None,
        })
    }
}

/// Whether tasks are all that keeps a demand off an agent.
fn is_busy(cause: Cause) -> bool {
    use Cause::{CanMakeRoom, Full, Gathering, Guaranteed, MinRun, WithinShare, WouldLoseWork};
    matches!(
        cause,
        CanMakeRoom | Full | Gathering | Guaranteed | MinRun | WithinShare | WouldLoseWork
    )
}

fn role_commands<'a>(options: impl Iterator<Item = (&'a RoleName, String)>) -> String {
    let commands = options.map(|(role, option)| format!("`offerd role set {role} {option}`"));
    commands.collect::<Vec<_>>().join(" and ")
}
