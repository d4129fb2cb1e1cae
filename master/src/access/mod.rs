//! Who may do what. `docs/security.md` has the rules in words.
//!
//! The [`Guard`] finds each call's token in the [`Keyring`], and checks its kind against the table in
//! `methods.rs`. The services then ask the [`Caller`] about the roles and users that the call names.

mod caller;
mod callers;
mod files;
mod guard;
mod keyring;
mod methods;
mod throttle;

use ring::rand::SystemRandom;

pub(crate) use self::caller::Caller;
pub(crate) use self::files::{Addresses, OwnTokens};
pub(crate) use self::guard::{Guard, caller};
pub(crate) use self::keyring::Keyring;
use crate::error::Error;

/// A new token: 256 random bits, in hexadecimal.
fn mint_token() -> Result<String, Error> {
    let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new())
        .map_err(|_| Error::Internal("the system gave no random bytes".into()))?;
    Ok(hex::encode(random.expose()))
}
