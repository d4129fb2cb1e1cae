//! The page of `offerd dashboard`, as a client of the operator API.
//!
//! The server writes all the markup, with `maud`, which escapes what it is given. The script only fetches
//! the page again, paints the heat maps and appends output as text. So it needs no build.

mod cache;
mod chart;
mod heat;
mod history;
mod overview;
mod pages;
mod routes;

use std::io;
use std::sync::Arc;

use offerd_client::{Client, CredentialView, Error};
use ring::rand::SystemRandom;
use tokio::net::TcpListener;

pub use crate::overview::{Overview, RoleShare};

use crate::cache::Cache;
use crate::history::History;

/// A dashboard that is ready to serve. All browsers share what it reads for the first page.
#[derive(Debug)]
pub struct Dashboard {
    client: Client,
    credential: CredentialView,
    /// A secret that starts every path. It is needed because any user of the machine can reach the
    /// port, and any web site can link to it.
    token: String,
    history: History,
    overview: Cache<Overview>,
    heat: Cache<String>,
}

impl Dashboard {
    /// Checks that the client may read the cluster, and reads its last ten minutes.
    pub async fn new(client: Client) -> Result<Self, Error> {
        let token =
            ring::rand::generate::<[u8; 16]>(&SystemRandom::new()).expect("Linux has random bytes");
        Ok(Self {
            history: History::recall(&client).await?,
            credential: client.credential().await?,
            token: hex::encode(token.expose()),
            overview: Cache::default(),
            heat: Cache::default(),
            client,
        })
    }

    /// The path of the first page, which includes the token.
    pub fn path(&self) -> String {
        format!("/{}/", self.token)
    }

    /// Serves until the returned future is dropped.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let this = Arc::new(self);
        tokio::select! {
            never = offerd_http::serve(listener, routes::all(this.clone())) => match never {},
            never = this.history.keep_up(&this.client) => match never {},
        }
    }
}
