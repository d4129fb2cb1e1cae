//! Turns a task that has been prepared into the keeper's request to start it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::Class;
use offerd_model::agent::Start;
use offerd_proto::v1;
use prost::Message;

use super::confinement::Confiner;
use super::environment::{Environment, Surroundings};
use super::preparation::Prepared;
use super::provisions::{ProvidedImage, Provider, Provisions};
use super::run_folder::RunFolder;
use super::{Failure, Held};
use crate::containers::{self, Contained};
use crate::keeper::protocol::Spawn;

/// Where a task sees its sandbox if its user cannot reach the work folder. Each such task has its own mount there.
const SANDBOX_MOUNT: &str = "/run/offerd-sandbox";

#[derive(Debug)]
pub(super) struct Requests {
    pub(super) provider: Provider,
    pub(super) environment: Environment,
    pub(super) confiner: Confiner,
    pub(super) start_timeout: Duration,
}

impl Requests {
    /// What the task has been provided with passes to `held`.
    pub(super) fn make(
        &self,
        start: Start,
        Prepared { identity, provisions }: Prepared,
        held: &mut Held,
    ) -> Result<Spawn, Failure> {
        let Provisions { image, run_folder, secret_files, volumes, binds, staged } = provisions;
        let (Start { record, spec, .. }, id, work_dir) =
            (&start, start.record.id, &self.provider.work_dir);
        let run_folder = run_folder.map(RunFolder::keep);
        if run_folder.is_some() {
            held.hold(id, image.as_ref().map(|image| Arc::clone(&image.lease)));
        }
        let (sandbox, mut sandbox_mount) = (work_dir.sandbox(id), None);
        let (env, container) = match image.zip(run_folder) {
            None => {
                sandbox_mount = identity.is_shut_out.then(|| PathBuf::from(SANDBOX_MOUNT));
                let surroundings = Surroundings::Host {
                    sandbox: &sandbox,
                    short: &work_dir.short_sandbox(id),
                    mount: sandbox_mount.as_deref(),
                    secret_files: secret_files.as_deref(),
                };
                (self.environment.variables(&start, surroundings), None)
            }
            Some((ProvidedImage { lease, layers, gpus }, changes)) => {
                let env =
                    self.environment.variables(&start, Surroundings::Container(lease.config()));
                let account = identity.account.clone().unwrap_or_else(containers::own_account);
                let container = self.provider.containers.describe(Contained {
                    record,
                    spec,
                    image: lease.config(),
                    layers,
                    changes,
                    sandbox: &sandbox,
                    volumes: &volumes,
                    secret_files: secret_files.as_deref(),
                    gpus,
                    user: (self.environment.user_of(spec), account),
                    env: env
                        .iter()
                        .map(|variable| String::from_utf8_lossy(variable).into())
                        .collect(),
                });
                (Vec::new(), Some(container?))
            }
        };
        let kept = |file: PathBuf| (!spec.discard_output).then_some(file);
        Ok(Spawn {
            task: id.to_string(),
            record: v1::TaskRecord::from(&**record).encode_to_vec(),
            env,
            account: identity.account,
            sandbox,
            sandbox_mount,
            volumes: binds,
            container,
            start_timeout: Some(self.start_timeout),
            staged,
            output: work_dir.output(id).map(kept),
            max_output: self.confiner.max_output(),
            cgroup: self.confiner.cgroup_for(record),
            limits: self.confiner.limits(record, spec),
            yields: record.class == Class::Borrowed,
            spec: *start.spec,
        })
    }
}
