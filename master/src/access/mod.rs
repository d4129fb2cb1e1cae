//! Who may do what. `docs/security.md` has the rules in words.
//!
//! The [`Guard`] finds each call's token in the [`Keyring`], and checks its kind. The services then ask the
//! [`Caller`] about the roles and users that the call names.

mod caller;
mod credential;
mod files;
mod guard;
mod keyring;

pub(crate) use self::caller::Caller;
pub(crate) use self::credential::{Credential, Credentials, Kind};
pub(crate) use self::files::{Addresses, Tokens, Trust};
pub(crate) use self::guard::{Guard, caller};
pub(crate) use self::keyring::Keyring;
