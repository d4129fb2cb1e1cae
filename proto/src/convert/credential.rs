//! The messages of `access.proto`.

use offerd_model::Invalid;
use offerd_model::credential::{
    CredentialKind, CredentialSpec, CredentialView, CredentialViewParts,
};

use super::{names, optional_time, put_names, put_time};
use crate::v1;

fn kind(code: i32) -> CredentialKind {
    CredentialKind::from_code(code).unwrap_or(CredentialKind::Other)
}

impl From<&CredentialSpec> for v1::CreateCredentialRequest {
    fn from(spec: &CredentialSpec) -> Self {
        Self {
            name: spec.name.clone(),
            kind: spec.kind.code(),
            roles: put_names(&spec.roles),
            users: spec.users.clone(),
        }
    }
}

impl TryFrom<v1::CreateCredentialRequest> for CredentialSpec {
    type Error = Invalid;

    fn try_from(wire: v1::CreateCredentialRequest) -> Result<Self, Invalid> {
        let mut spec = Self::new(wire.name, kind(wire.kind));
        (spec.roles, spec.users) = (names(&wire.roles)?, wire.users);
        spec.validate().map(|()| spec)
    }
}

impl From<CredentialView> for v1::Credential {
    fn from(view: CredentialView) -> Self {
        Self {
            name: view.name,
            kind: view.kind.code(),
            roles: put_names(&view.roles),
            users: view.users,
            created_at: view.created_at.and_then(put_time),
            revoked_at: view.revoked_at.and_then(put_time),
        }
    }
}

impl TryFrom<v1::Credential> for CredentialView {
    type Error = Invalid;

    fn try_from(wire: v1::Credential) -> Result<Self, Invalid> {
        let view = CredentialViewParts {
            name: wire.name,
            kind: kind(wire.kind),
            roles: names(&wire.roles)?,
            users: wire.users,
            created_at: optional_time(wire.created_at),
            revoked_at: optional_time(wire.revoked_at),
        };
        Ok(view.into())
    }
}
