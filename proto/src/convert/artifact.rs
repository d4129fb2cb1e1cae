//! What tasks keep and are given, and the messages of `artifact.proto`.

use offerd_model::Invalid;
use offerd_model::artifacts::{
    Input, InputParts, Keep, KeepParts, RoleStorageParts, StorageView, StorageViewParts,
};

use super::non_empty;
use crate::v1;

impl From<Keep> for v1::Keep {
    fn from(keep: Keep) -> Self {
        let KeepParts { outputs, checkpoint } = keep.into();
        Self { outputs, checkpoint: checkpoint.unwrap_or_default() }
    }
}

impl From<v1::Keep> for Keep {
    fn from(v1::Keep { outputs, checkpoint }: v1::Keep) -> Self {
        KeepParts { outputs, checkpoint: non_empty(checkpoint) }.into()
    }
}

impl From<Input> for v1::Input {
    fn from(input: Input) -> Self {
        let InputParts { job, folder } = input.into();
        Self { job_id: job.to_string(), folder }
    }
}

impl TryFrom<v1::Input> for Input {
    type Error = Invalid;

    fn try_from(v1::Input { job_id, folder }: v1::Input) -> Result<Self, Invalid> {
        Ok(InputParts { job: job_id.parse()?, folder }.into())
    }
}

impl TryFrom<v1::Storage> for StorageView {
    type Error = Invalid;

    fn try_from(
        v1::Storage { place, takes_large, quota, roles }: v1::Storage,
    ) -> Result<Self, Invalid> {
        let role = |(name, bytes): (String, u64)| {
            Ok(RoleStorageParts { name: name.parse()?, bytes }.into())
        };
        let roles = roles.into_iter().map(role).collect::<Result<_, Invalid>>()?;
        Ok(StorageViewParts { place, takes_large, quota, roles }.into())
    }
}
