//! Frameworks' questions about launches, which wait until the launch's agent has registered.

use std::collections::{BTreeMap, BTreeSet};

use offerd_model::framework::Reconcile;
use offerd_model::{AgentName, FrameworkId, Invalid, limits};

#[derive(Debug, Clone, Default)]
pub(crate) struct OpenQuestions {
    by_framework: BTreeMap<FrameworkId, Asked>,
    /// The frameworks that have asked about each agent.
    askers: BTreeMap<AgentName, BTreeSet<FrameworkId>>,
}

#[derive(Debug, Clone, Default)]
struct Asked {
    by_agent: BTreeMap<AgentName, Vec<Reconcile>>,
    count: usize,
}

impl OpenQuestions {
    pub(crate) fn add(
        &mut self,
        framework: FrameworkId,
        question: Reconcile,
    ) -> Result<(), Invalid> {
        let asked = self.by_framework.entry(framework).or_default();
        if asked.count == limits::RECONCILING {
            let most = limits::RECONCILING;
            return Err(Invalid::new(format!("a framework can ask after {most} launches at once")));
        }
        asked.count += 1;
        self.askers.entry(question.agent.clone()).or_default().insert(framework);
        asked.by_agent.entry(question.agent.clone()).or_default().push(question);
        Ok(())
    }

    /// Copies all the questions, in order of framework and then of agent.
    pub(crate) fn list(&self) -> Vec<(FrameworkId, Reconcile)> {
        let all = self.by_framework.iter().flat_map(|(&framework, asked)| {
            asked.by_agent.values().flatten().map(move |question| (framework, question.clone()))
        });
        all.collect()
    }

    /// Takes the questions about an agent that has registered or has been removed.
    pub(crate) fn take_about(&mut self, agent: &AgentName) -> Vec<(FrameworkId, Reconcile)> {
        let mut taken = Vec::new();
        for framework in self.askers.remove(agent).unwrap_or_default() {
            let asked = self.by_framework.entry(framework).or_default();
            let questions = asked.by_agent.remove(agent).unwrap_or_default();
            asked.count -= questions.len();
            taken.extend(questions.into_iter().map(|question| (framework, question)));
        }
        taken
    }

    /// Drops the questions of a framework whose connection has ended. It asks again when it returns.
    pub(crate) fn drop_of(&mut self, framework: FrameworkId) {
        for agent in self.by_framework.remove(&framework).unwrap_or_default().by_agent.into_keys() {
            let askers = self.askers.get_mut(&agent).expect("the index has every question");
            askers.remove(&framework);
            if askers.is_empty() {
                self.askers.remove(&agent);
            }
        }
    }
}
