//! The secrets of roles.
//!
//! The store has each value encrypted, and the keys are in a file of each master's data folder. So neither etcd nor a
//! backup gives a secret away. A value is decrypted only as an order that needs it is sent to an agent, and never
//! reaches the cluster's state machine, from which listings, events and the history are made.

mod keys;
mod sharing;
mod vault;

pub(crate) use self::keys::SecretKeys;
pub(crate) use self::sharing::share_keys_with;
pub(crate) use self::vault::Vault;
