//! Finds the role or the framework that a question is about.

use offerd_allocator::FrameworkKey;
use offerd_model::credential::Reach;
use offerd_model::{FrameworkId, Invalid, RoleName};

use crate::error::Error;
use crate::ownership::Ownership;

/// What an operator asks about.
pub(crate) enum Subject {
    /// A role, with its descendants.
    Role(RoleName),
    Framework(FrameworkId, FrameworkKey),
}

/// `text` is a role, else the id or the name of a framework that `reach` can see.
///
/// People give many jobs the same name, so a job's name means the latest of them that still wants or holds
/// something. Any other name must be that of exactly one framework.
pub(crate) fn find_subject(
    text: &str,
    reach: &Reach,
    ownership: Ownership<'_>,
) -> Result<Subject, Error> {
    if let Some(role) = text.parse().ok().filter(|role| ownership.allocator.role(role).is_some()) {
        return Ok(Subject::Role(role));
    }
    let (subject, frameworks) = (text.trim(), ownership.frameworks);
    let is_seen = |&id: &FrameworkId| frameworks.is_present(id) && ownership.is_seen_by(id, reach);
    let with_name = frameworks.list(None).filter(|(_, framework)| framework.name() == subject);
    let named: Vec<_> = with_name.map(|(&id, _)| id).filter(is_seen).collect();
    let jobs = named.iter().copied().filter(|&id| frameworks[id].is_job());
    let is_at_work = |id| !ownership.allocator.framework_roles(frameworks[id].key()).is_empty();
    let latest_job = jobs.max_by_key(|&id| (is_at_work(id), id));
    let refusal = |problem| Invalid::text(subject, problem).to_string();
    match (subject.parse().ok().filter(is_seen).or(latest_job), &named[..]) {
        (Some(id), _) | (None, &[id]) => Ok(Subject::Framework(id, frameworks[id].key())),
        (None, []) => Err(Error::NotFound(refusal(
            "is no role or framework: `offerd role list` and `offerd framework list` show those there are",
        ))),
        (None, _) => Err(Error::Conflict(refusal(
            "names several frameworks: use an id from `offerd framework list`",
        ))),
    }
}
