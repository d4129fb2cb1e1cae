//! Books the checked launches of an accept in the allocator.

use std::time::Duration;

use offerd_allocator::{AgentKey, Allocator, BadAnswer, GrantKey, NewTask, TaskTerms};
use offerd_model::{Invalid, TaskId, Time};
use offerd_resources::Resources;

use crate::offers::OpenOffer;

/// An accept that has passed the cluster's checks. The allocator may still refuse it.
pub(crate) enum Plan<'a> {
    OnOneAgent {
        offers: Vec<&'a OpenOffer>,
        tasks: Vec<NewTask<'a>>,
    },
    /// It has an agent and terms for each launch.
    Gang {
        offers: Vec<&'a OpenOffer>,
        agents: Vec<AgentKey>,
        terms: Vec<TaskTerms>,
    },
}

/// Launches that the allocator has booked.
pub(crate) struct Booking {
    /// One for each launch.
    pub(super) tasks: Vec<(AgentKey, GrantKey)>,
    /// If they are a gang: the id that the first is to have.
    pub(super) gang: Option<TaskId>,
}

impl Plan<'_> {
    /// `first` is the id that the first task will have, and `filter` applies to what the launches leave of the
    /// offers. On an error nothing has changed.
    pub(crate) fn book(
        self,
        first: TaskId,
        filter: Duration,
        allocator: &mut Allocator,
        now: Time,
    ) -> Result<Booking, Invalid> {
        let grants = |offers: &[&OpenOffer]| Vec::from_iter(offers.iter().map(|offer| offer.grant));
        match self {
            Self::OnOneAgent { offers, tasks } => {
                let booked = allocator
                    .answer(&grants(&offers), &tasks, filter, now)
                    .map_err(|bad| refusal(bad, &offers, &tasks))?;
                Ok(Booking {
                    tasks: booked.into_iter().map(|grant| (offers[0].agent, grant)).collect(),
                    gang: None,
                })
            }
            Self::Gang { offers, agents, terms } => {
                let booked = allocator.launch_gang(&grants(&offers), &terms, first, now);
                Ok(Booking { tasks: agents.into_iter().zip(booked).collect(), gang: Some(first) })
            }
        }
    }
}

fn refusal(bad: BadAnswer, offers: &[&OpenOffer], tasks: &[NewTask<'_>]) -> Invalid {
    Invalid::new(match bad {
        BadAnswer::NotGuaranteed => {
            "a launch takes only guaranteed resources, and the guarantee has no room for it".into()
        }
        BadAnswer::SplitGpus => {
            "the gpus on offer are parts of several devices, and a launch needs more of one".into()
        }
        BadAnswer::NotItsOffer => {
            "a launch has constraints, so it needs a slot in an offer for its own demand".into()
        }
        BadAnswer::WrongClass => {
            "a borrowed offer is accepted by itself, and only for a demand that borrows; \
                     other offers only for one that takes more than borrowed resources"
                .into()
        }
        BadAnswer::ExceedsOffers => {
            let sum = |sum: Resources, more| sum.saturating_add(more);
            let needed = tasks.iter().map(|task| task.resources).fold(Resources::default(), sum);
            let offered =
                offers.iter().map(|offer| &offer.resources).fold(Resources::default(), sum);
            format!("the launches need {needed}, and the offers hold {offered}")
        }
    })
}
