//! Which of several masters leads, and how a connection finds it.
//!
//! etcd decides: the leader is the master that created the *leader key*, which lasts as long as that
//! master renews its lease. Each master's [`Candidate`] polls etcd and publishes an [`ElectionView`].
//! From that follow the [`LeaderStatus`] of a master that leads, and the route of its [`LeaderProxy`].

mod candidate;
mod proxy;
mod status;
mod view;

pub(crate) use self::candidate::Candidate;
pub(crate) use self::proxy::{ConnectionQueue, Destination, LeaderProxy};
pub(crate) use self::status::LeaderStatus;
pub(crate) use self::view::{ElectionView, LeaderKey, LeaderKeyId, Member};
