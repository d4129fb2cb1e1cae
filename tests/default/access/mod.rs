//! Credentials and certificates.

mod agents;
mod calls;
mod certificates;
mod credentials;
mod dashboard;
mod people;
mod teams;
