//! The messages of `access.proto`.

use offerd_model::Invalid;
use offerd_model::credential::{
    CredentialKind, CredentialSpec, CredentialSpecParts, CredentialView, CredentialViewParts,
};

use super::{duration, names, optional_time, put_duration, put_names, put_time};
use crate::v1;

fn kind(code: i32) -> CredentialKind {
    CredentialKind::from_code(code).unwrap_or(CredentialKind::Other)
}

impl From<&CredentialSpec> for v1::CreateCredentialRequest {
    fn from(spec: &CredentialSpec) -> Self {
        let CredentialSpecParts { name, kind, roles, users, expires_after, own_jobs_only } =
            spec.clone().into();
        Self {
            name,
            kind: kind.code(),
            roles: put_names(&roles),
            users,
            expires_after: expires_after.and_then(put_duration),
            own_jobs_only,
        }
    }
}

impl TryFrom<v1::CreateCredentialRequest> for CredentialSpec {
    type Error = Invalid;

    fn try_from(wire: v1::CreateCredentialRequest) -> Result<Self, Invalid> {
        let v1::CreateCredentialRequest { name, kind, roles, users, expires_after, own_jobs_only } =
            wire;
        let spec: Self = CredentialSpecParts {
            name,
            kind: self::kind(kind),
            roles: names(&roles)?,
            users,
            expires_after: duration(expires_after)?,
            own_jobs_only,
        }
        .into();
        spec.validate().map(|()| spec)
    }
}

impl From<CredentialView> for v1::Credential {
    fn from(view: CredentialView) -> Self {
        let CredentialViewParts {
            name,
            kind,
            roles,
            users,
            created_at,
            revoked_at,
            expires_at,
            own_jobs_only,
        } = view.into();
        Self {
            name,
            kind: kind.code(),
            roles: put_names(&roles),
            users,
            created_at: created_at.and_then(put_time),
            revoked_at: revoked_at.and_then(put_time),
            expires_at: expires_at.and_then(put_time),
            own_jobs_only,
        }
    }
}

impl TryFrom<v1::Credential> for CredentialView {
    type Error = Invalid;

    fn try_from(wire: v1::Credential) -> Result<Self, Invalid> {
        let v1::Credential {
            name,
            kind,
            roles,
            users,
            created_at,
            revoked_at,
            expires_at,
            own_jobs_only,
        } = wire;
        let view = CredentialViewParts {
            name,
            kind: self::kind(kind),
            roles: names(&roles)?,
            users,
            created_at: optional_time(created_at),
            revoked_at: optional_time(revoked_at),
            expires_at: optional_time(expires_at),
            own_jobs_only,
        };
        Ok(view.into())
    }
}
