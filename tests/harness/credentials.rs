//! Credentials other than the operator's own.

use offerd_client::Access;

use super::cluster::Cluster;

/// The name of the user that runs the tests.
pub(crate) fn own_user() -> String {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name
}

impl Cluster {
    /// Makes a credential. `line` is its name and then any flags. Returns the flag that uses it.
    #[track_caller]
    pub(crate) fn credential(&self, line: &str) -> String {
        let file = self.path(&format!("{}.access", line.split(' ').next().unwrap()));
        self.ok(&format!("access create {line} --out {}", file.display()));
        format!("--access {}", file.display())
    }

    /// As [`Cluster::credential`], for a team with the role of its name. Its tasks run as the test's own user.
    #[track_caller]
    pub(crate) fn team(&self, name: &str) -> String {
        self.credential(&format!("{name} --role {name} --user {}", own_user()))
    }

    pub(crate) fn access_of(&self, name: &str) -> Access {
        Access::load(self.path(&format!("{name}.access"))).unwrap()
    }
}
