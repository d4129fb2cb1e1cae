//! Credentials and certificates.

mod agents;
mod calls;
mod certificates;
mod credentials;
mod people;
mod teams;
