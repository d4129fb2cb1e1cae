//! The pages of `offerd dashboard`, as a client of the operator API.
//!
//! The server writes all the markup, with `maud`, which escapes what it is given. The script only fetches the page
//! again, applies what has changed, and paints the heat maps. So it needs no build.
//!
//! | Folder | Job |
//! |---|---|
//! | `access` | Finds out who is asking, by the token in the path or by their sign-in |
//! | `data` | Reads from the master with that person's credential, and shares answers between pages |
//! | `pages` | One file for each page, with the actions of its forms |
//! | `view` | What pages are made of: the frame, tables, charts, and a task's output |

mod access;
mod data;
mod overview;
mod pages;
mod params;
mod routes;
mod view;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use offerd_client::{Access, Client, Error, ErrorKind};
pub use offerd_http::Tls;
use tokio::net::TcpListener;

pub use crate::overview::{Overview, RoleShare, Standing};

use crate::access::{Gate, Sessions};
use crate::data::{Cache, Totals};

/// A dashboard that is ready to serve.
#[derive(Debug)]
pub struct Dashboard {
    /// On a shared dashboard it reads only the totals.
    client: Client,
    gate: Gate,
    totals: Totals,
    cache: Cache,
}

impl Dashboard {
    /// A dashboard for one person, on loopback. Whoever has its [path](Dashboard::path) acts with this client.
    pub async fn new(client: Client) -> Result<Self, Error> {
        let totals = Totals::default();
        totals.sample(&client).await?;
        Ok(Self {
            gate: Gate::private(client.clone()).await?,
            totals,
            cache: Cache::default(),
            client,
        })
    }

    /// A dashboard on which each person signs in with their own credential, for `sign_in_lasts` at most.
    ///
    /// It finds the masters by `access`, and uses its token only to chart the cluster's totals. No master need be up.
    pub async fn shared(access: Access, sign_in_lasts: Duration) -> Result<Self, Error> {
        let (client, totals) = (Client::unconnected(access.clone()), Totals::default());
        match totals.sample(&client).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => tracing::warn!("{error}"),
            sampled => sampled?,
        }
        let gate = Gate::Shared(Sessions::new(access, sign_in_lasts).into());
        Ok(Self { gate, totals, cache: Cache::default(), client })
    }

    /// The path of the first page. Unless the dashboard is shared, it includes a secret token.
    pub fn path(&self) -> String {
        self.gate.path()
    }

    /// Serves plain HTTP until the returned future is dropped.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        self.run(|router| offerd_http::serve(listener, router)).await
    }

    /// Serves HTTPS until the returned future is dropped.
    pub async fn serve_tls(self, listener: TcpListener, tls: Tls) -> io::Result<()> {
        self.run(|router| offerd_http::serve_tls(listener, tls, router)).await
    }

    async fn run<F: Future<Output = std::convert::Infallible>>(
        self,
        serve: impl FnOnce(axum::Router) -> F,
    ) -> io::Result<()> {
        let this = Arc::new(self);
        tokio::select! {
            never = serve(routes::all(this.clone())) => match never {},
            never = this.totals.keep_up(&this.client) => match never {},
            never = this.cache.keep_sweeping() => match never {},
        }
    }
}
