//! What a demand's image and volumes mean for the allocator.
//!
//! The allocator knows of neither. A demand with volumes gets a constraint to their agent. One that cannot run now, as
//! while its tag is looked up or its volume has a writer, gets a constraint that no agent meets, so it is offered
//! nothing and revokes nothing. Whenever those *conditions* change, the demand is stated to the allocator again.

use offerd_model::explanation::{DemandExplanation, Wait};
use offerd_model::{AgentName, Constraint, Demand, FrameworkId, Image};

use crate::demands::Conditions;
use crate::lookups::{Lookups, Progress};
use crate::volume_rules::{Unavailable, VolumeRules};

#[derive(Clone, Copy)]
pub(crate) struct Prerequisites<'a> {
    pub(crate) volumes: VolumeRules<'a>,
    pub(crate) lookups: &'a Lookups,
}

/// What keeps a demand from all agents.
enum Obstacle {
    LookingUp(Image),
    BadImage(String),
    Volume(Unavailable),
}

impl Prerequisites<'_> {
    pub(crate) fn conditions(self, framework: FrameworkId, stated: &Demand) -> Conditions {
        let (constraints, is_passing) = match self.agent_for(framework, stated) {
            Ok(None) => (Vec::new(), false),
            Ok(Some(agent)) => {
                // Without the cap it would be offered room for several writers at once.
                let writes = stated.volumes.iter().any(|volume| !volume.read_only);
                let cap = writes.then(Constraint::one_per_agent);
                ([Constraint::on_agent(&agent)].into_iter().chain(cap).collect(), false)
            }
            Err(Obstacle::LookingUp(_)) => (vec![Constraint::unmeetable()], true),
            Err(Obstacle::BadImage(_)) => (vec![Constraint::unmeetable()], false),
            Err(Obstacle::Volume(why)) => (vec![Constraint::unmeetable()], why.is_passing()),
        };
        Conditions { constraints, is_passing }
    }

    /// The number by which agents say that they have the demand's image.
    pub(crate) fn image_number(self, framework: FrameworkId, stated: &Demand) -> Option<u64> {
        let image = self.lookups.pinned(&(framework, stated.id.clone()), stated.image.clone()?);
        Some(image.digest()?.short())
    }

    /// Names the image or the volume in an explanation that would otherwise name its conditions.
    pub(crate) fn correct(self, stated: &Demand, explanation: &mut DemandExplanation) {
        if explanation.waiting == Some(0) {
            return;
        }
        let (wait, summary, advice) = match self.agent_for(explanation.framework, stated) {
            Ok(None) => return,
            Ok(Some(agent)) => return confine(stated, &agent, explanation),
            Err(Obstacle::LookingUp(image)) => (
                Wait::Image,
                format!("an agent is asking the registry for {image}"),
                "If this lasts, check the image's name and that the agents reach its registry."
                    .into(),
            ),
            Err(Obstacle::BadImage(why)) => {
                (Wait::Image, why, "Mend that, and state the demand anew.".into())
            }
            Err(Obstacle::Volume(why)) => (Wait::Volume, why.summary(), why.advice()),
        };
        (explanation.wait, explanation.summary, explanation.advice) = (wait, summary, vec![advice]);
        (explanation.until, explanation.expected_start) = (None, None);
        explanation.agents.clear();
    }

    fn agent_for(
        self,
        framework: FrameworkId,
        stated: &Demand,
    ) -> Result<Option<AgentName>, Obstacle> {
        match (self.lookups.progress(&(framework, stated.id.clone())), &stated.image) {
            (Some(Progress::Asked { .. }), Some(image)) => {
                return Err(Obstacle::LookingUp(image.clone()));
            }
            (Some(Progress::Done(Err(why))), _) => return Err(Obstacle::BadImage(why.clone())),
            // While a lookup is due no agent could run its tasks, which its needs and constraints explain best.
            _ => {}
        }
        let role = stated.role.clone().unwrap_or_default();
        self.volumes.agent_for(&role, &stated.volumes).map_err(Obstacle::Volume)
    }
}

/// Says that only the agent of the demand's volumes will do.
fn confine(stated: &Demand, agent: &AgentName, explanation: &mut DemandExplanation) {
    let (name, pin) = (&stated.volumes[0].name, Constraint::on_agent(agent).to_string());
    let cap = Some(Constraint::one_per_agent().to_string());
    let is_promised = explanation.agents.iter().any(|count| count.constraint == cap);
    explanation
        .agents
        .retain(|count| count.constraint.as_ref() != Some(&pin) && count.constraint != cap);
    if is_promised && explanation.wait == Wait::Constraint {
        explanation.wait = Wait::Volume;
        explanation.summary =
            format!("volume {name} has one writer at a time, and the next is about to start");
        explanation.advice = vec!["Nothing is needed.".into()];
    } else if matches!(explanation.wait, Wait::Constraint | Wait::NeverFits) {
        explanation.wait = Wait::Volume;
        explanation.summary = format!(
            "volume {name} is on agent {agent}, which is too small for its tasks or fails their constraints"
        );
        explanation.advice = vec![format!(
            "`offerd agent show {agent}` says what it has. Change what the tasks ask for, or make the volume on another, with `--agent` or `--where`."
        )];
    } else if explanation.wait != Wait::Nothing {
        explanation.summary =
            format!("volume {name} keeps it to agent {agent}: {}", explanation.summary);
    }
}
