//! The messages of `access.proto`.

use offerd_model::Invalid;
use offerd_model::credential::{
    CredentialKind, CredentialSpec, CredentialSpecParts, CredentialView, CredentialViewParts,
};

use super::{names, optional_time, put_names, put_time};
use crate::v1;

fn kind(code: i32) -> CredentialKind {
    CredentialKind::from_code(code).unwrap_or(CredentialKind::Other)
}

impl From<&CredentialSpec> for v1::CreateCredentialRequest {
    fn from(spec: &CredentialSpec) -> Self {
        let CredentialSpecParts { name, kind, roles, users } = spec.clone().into();
        Self { name, kind: kind.code(), roles: put_names(&roles), users }
    }
}

impl TryFrom<v1::CreateCredentialRequest> for CredentialSpec {
    type Error = Invalid;

    fn try_from(wire: v1::CreateCredentialRequest) -> Result<Self, Invalid> {
        let v1::CreateCredentialRequest { name, kind, roles, users } = wire;
        let spec: Self =
            CredentialSpecParts { name, kind: self::kind(kind), roles: names(&roles)?, users }
                .into();
        spec.validate().map(|()| spec)
    }
}

impl From<CredentialView> for v1::Credential {
    fn from(view: CredentialView) -> Self {
        let CredentialViewParts { name, kind, roles, users, created_at, revoked_at } = view.into();
        Self {
            name,
            kind: kind.code(),
            roles: put_names(&roles),
            users,
            created_at: created_at.and_then(put_time),
            revoked_at: revoked_at.and_then(put_time),
        }
    }
}

impl TryFrom<v1::Credential> for CredentialView {
    type Error = Invalid;

    fn try_from(wire: v1::Credential) -> Result<Self, Invalid> {
        let v1::Credential { name, kind, roles, users, created_at, revoked_at } = wire;
        let view = CredentialViewParts {
            name,
            kind: self::kind(kind),
            roles: names(&roles)?,
            users,
            created_at: optional_time(created_at),
            revoked_at: optional_time(revoked_at),
        };
        Ok(view.into())
    }
}
