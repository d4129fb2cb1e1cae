//! Dials the leader with the agent's own token.
//!
//! All agents start with one shared join token. Each trades it for a token of its own, which it keeps
//! in its work folder.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use offerd_model::AgentName;
use offerd_model::agent::AgentSpec;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::{Access, ConnectError, Leader, Masters, v1};
use tonic::Code;

use super::Broken;
use crate::disk::access_file;

/// The access that an agent has kept in its work folder, if it has joined a cluster. With that it
/// can start again without the join token.
pub fn kept_access(work_dir: &Path, name: &AgentName) -> Option<Access> {
    Access::load(access_file(work_dir, name)).ok()
}

#[derive(Debug)]
pub(crate) struct Dialer {
    /// Calls through this carry the agent's own token, once it has one.
    masters: Masters,
    has_own: AtomicBool,
    /// The access that the agent was started with, which normally has the join token.
    given: Access,
    request: v1::JoinRequest,
    file: Option<PathBuf>,
}

impl Dialer {
    /// The agent's token is kept in `file`. With no file, it lasts as long as the process.
    pub(crate) fn new(given: Access, spec: &AgentSpec, file: Option<PathBuf>) -> Self {
        let kept = file.as_ref().and_then(|file| Access::load(file).ok());
        let kept = kept.filter(|kept| kept.cluster() == given.cluster());
        let dialer = Self {
            masters: Masters::new(given.clone()),
            has_own: false.into(),
            given,
            request: v1::JoinRequest { name: spec.name.to_string(), instance: spec.instance },
            file,
        };
        if let Some(kept) = kept {
            dialer.adopt_token(kept.token);
        }
        dialer
    }

    pub(crate) fn masters(&self) -> &Masters {
        &self.masters
    }

    /// Reaches the leader. The agent joins first if it has no token of its own, or if the master does
    /// not know that token.
    pub(crate) async fn dial(&self) -> Result<Leader, Broken> {
        if self.has_own.load(Ordering::Relaxed) {
            let leader = dial(&self.masters).await?;
            if leader.term.is_some() {
                return Ok(leader);
            }
        }
        let leader = dial(&Masters::new(self.given.clone())).await?;
        match AgentServiceClient::new(leader.connection).join(self.request.clone()).await {
            Ok(joined) => self.adopt_token(joined.into_inner().token),
            // An earlier release knows only the join token.
            Err(status) if status.code() == Code::Unimplemented => {
                self.masters.use_token(&self.given.token);
                self.has_own.store(false, Ordering::Relaxed);
            }
            Err(status) => return Err(status.into()),
        }
        dial(&self.masters).await
    }

    fn adopt_token(&self, token: String) {
        self.masters.use_token(&token);
        self.has_own.store(true, Ordering::Relaxed);
        let mut own = self.given.clone();
        own.token = token;
        if let Some(file) =
            self.file.as_ref().filter(|&file| Access::load(file).ok().as_ref() != Some(&own))
            && let Err(error) = offerd_proto::write_secret(file, own.to_toml().as_bytes())
        {
            tracing::warn!(%error, ?file, "cannot keep the agent's token, so it will need the join token again");
        }
    }
}

async fn dial(masters: &Masters) -> Result<Leader, Broken> {
    masters.dial().await.map_err(|error| match error {
        ConnectError::Unreachable(_) | ConnectError::NoLeader(_) => Broken::Lost(error.to_string()),
        ConnectError::Untrusted(_) => Broken::Refused(error.to_string()),
    })
}
