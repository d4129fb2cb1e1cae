use offerd_model::explanation::DemandExplanation;
use offerd_model::{Offer, OfferId, RescindReason, TaskUpdate};

use crate::{Error, ImageLookup, ResizeRefused};

/// What a [`Framework`](crate::Framework) hears. Only offers need an answer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// All that one round of allocation gave the framework. Accept or decline each, promptly.
    Offers(Vec<Offer>),
    /// An offer was taken back. The demand that it answered stands.
    #[non_exhaustive]
    Rescinded {
        /// The offer.
        offer: OfferId,
        /// Why.
        reason: RescindReason,
    },
    /// A task has come to another state, class or size, or its agent's drain has begun or ended.
    TaskUpdated(TaskUpdate),
    /// A task is being revoked. Its status says why, and when it gets SIGKILL.
    Revoking(TaskUpdate),
    /// A task has ended. This comes exactly once for each launch.
    TaskEnded(TaskUpdate),
    /// A task was not resized.
    ResizeRefused(ResizeRefused),
    /// Why a demand waits. It answers [`Framework::explain`](crate::Framework::explain), and also
    /// comes unasked for a demand that no amount of waiting can help, or whose constraints no
    /// agent meets.
    Waiting(Box<DemandExplanation>),
    /// What the tag of a demand's image means. It comes before any offer, and the demand keeps that digest from then on.
    ImageLookedUp(ImageLookup),
    /// The connection broke. Tasks run on, and the library is trying to connect again.
    Disconnected(Error),
    /// The connection is back, and the demands have been stated again.
    Reconnected,
}
