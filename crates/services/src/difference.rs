//! What differs between two descriptions of a service, by the keys of a service file.

use offerd_model::service::ServiceSpec;

/// The differences that only new copies can make up for.
pub(crate) fn of_copies(old: &ServiceSpec, new: &ServiceSpec) -> Vec<String> {
    let (a, b) = (&old.task, &new.task);
    let named = [
        ("image", a.image != b.image),
        ("command", (&a.command, a.skip_entrypoint) != (&b.command, b.skip_entrypoint)),
        ("files", a.files != b.files),
        ("env", a.env != b.env),
        ("user", (&a.user, a.user_is_default) != (&b.user, b.user_is_default)),
        ("cwd", a.cwd != b.cwd),
        ("secrets", a.secrets != b.secrets),
        ("volumes", a.volumes != b.volumes),
        ("mounts", a.mounts != b.mounts),
        ("grace", a.grace != b.grace),
        ("shutdown-delay", a.shutdown_delay != b.shutdown_delay),
        ("lend", a.lends != b.lends),
        ("health", a.health_check != b.health_check),
        ("placement", old.placement.strategy != new.placement.strategy),
        ("constraints", old.placement.constraints != new.placement.constraints),
        ("labels", old.placement.labels != new.placement.labels),
    ];
    let mut keys = Vec::from_iter(
        named.into_iter().filter(|&(_, differs)| differs).map(|(key, _)| key.to_owned()),
    );
    if keys.is_empty() && a != b {
        keys.push("task".into());
    }
    let kinds = old.shape.saturating_add(&new.shape);
    let kinds = kinds.iter().filter(|(kind, _)| old.shape.get(kind) != new.shape.get(kind));
    keys.extend(kinds.map(|(kind, _)| kind.to_string()));
    keys
}
