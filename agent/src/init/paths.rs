//! Keeps the runtime out of everything but the image while it is still root.
//!
//! A runtime makes each mount point and enters the first folder before it changes to the task's user. It follows any link on
//! the way. So with a first folder of `/proc/1/root`, or one inside a mount, root would take the task where its user cannot
//! go. Checking such a path would not help, since another process can change a mount's links at any time.
//!
//! No other process can change the image, though. So each path is resolved there, and the runtime is given the result, which
//! has no link in it and leads through none of the task's mounts. What root opens by a fixed name must be clear of them too.
//! That leaves only crun's look for the program, which can tell a task whether a file exists.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::accounts;
use super::links::{Resolved, SYSTEM, is_of_system};

const SHELL: &str = "/bin/sh";
/// As the runtime would, it makes a folder that is missing.
const ENTER: &str =
    r#"cd "$0" 2>/dev/null || { mkdir -p "$0" 2>/dev/null; cd "$0"; } && exec "$@""#;
/// The hooks for a GPU write a cache of libraries, and links to them.
const WRITTEN_BY_HOOKS: [&str; 3] = ["/etc/ld.so.conf.d", "/lib", "/usr/lib"];

/// A container's image, and its OCI configuration.
pub(super) struct Bundle<'a> {
    pub(super) root: &'a Path,
    pub(super) config: Value,
    /// How many of the mounts, counted from the last, are the task's own.
    pub(super) task_mounts: usize,
    /// Whether the runtime reads the image's users and groups as the host's root. runc does.
    pub(super) reads_accounts: bool,
}

impl Bundle<'_> {
    /// The configuration to give the runtime.
    pub(super) fn settle(mut self) -> Result<Value, String> {
        for path in SYSTEM {
            if self.real(path)? != path {
                return Err(format!("the image has a link at {path}, which must be a folder"));
            }
        }
        let stated = self.config["mounts"].as_array().cloned().unwrap_or_default();
        let (common, own) = stated.split_at(stated.len().saturating_sub(self.task_mounts));
        let own =
            own.iter().map(|mount| self.settle_mount(mount)).collect::<Result<Vec<_>, _>>()?;
        check_apart(&own)?;
        let places = Vec::from_iter(own.iter().map(place_of));

        let mut mounts = Vec::new();
        for stated in common {
            let mount = self.settle_mount(stated)?;
            match places.iter().find(|own| place_of(&mount).starts_with(own)) {
                None => mounts.push(mount),
                // The task has brought its own, as when it mounts the host's /dev/shm.
                Some(_)
                    if ["/dev", "/etc"]
                        .iter()
                        .any(|folder| place_of(stated).starts_with(folder)) => {}
                Some(own) => {
                    return Err(format!(
                        "cannot mount on {own:?}, which would hide {:?}",
                        place_of(stated)
                    ));
                }
            }
        }
        self.check_fixed_names(&places)?;
        let all = Vec::from_iter(
            mounts.iter().chain(&stated).map(place_of).chain(places.iter().copied()),
        );
        self.settle_folder(&all, &places)?;
        self.config["mounts"] = [mounts, own].concat().into();
        Ok(self.config)
    }

    fn settle_mount(&self, mount: &Value) -> Result<Value, String> {
        let (path, mut mount) = (place_of(mount), mount.clone());
        let real = self.real(&path.to_string_lossy())?;
        if path != Path::new(&real) && (real == "/" || is_of_system(real.as_ref())) {
            return Err(format!("cannot mount on {path:?}, which in the image leads to {real}"));
        }
        mount["destination"] = real.into();
        Ok(mount)
    }

    /// A folder inside any mount is entered by a shell, which runs as the task's user.
    fn settle_folder(&mut self, all_mounts: &[&Path], own_mounts: &[&Path]) -> Result<(), String> {
        let folder = self.config["process"]["cwd"].as_str().unwrap_or("/").to_owned();
        let real = self.real(&folder)?;
        let mut above =
            [&folder, &real].into_iter().flat_map(|path| Path::new(path).ancestors().skip(1));
        if !above.any(|folder| all_mounts.contains(&folder)) {
            self.config["process"]["cwd"] = real.as_str().into();
            return Ok(());
        }
        if !self.file_clear_of(SHELL, own_mounts)?.is_some_and(|shell| shell.is_file()) {
            return Err(format!(
                "cannot start in {folder:?}: a folder inside a mount needs {SHELL} in the image"
            ));
        }
        let (process, mut words) = (
            &mut self.config["process"],
            vec![json!(SHELL), json!("-c"), json!(ENTER), json!(folder)],
        );
        words.extend(process["args"].as_array().into_iter().flatten().cloned());
        (process["args"], process["cwd"]) = (words.into(), "/".into());
        Ok(())
    }

    fn check_fixed_names(&self, own_mounts: &[&Path]) -> Result<(), String> {
        for path in WRITTEN_BY_HOOKS.iter().filter(|_| !self.config["hooks"].is_null()) {
            self.file_clear_of(path, own_mounts)?.ok_or_else(|| {
                format!("with a GPU, {path} must be the image's own, and in no mount")
            })?;
        }
        for path in accounts::FILES.iter().filter(|_| self.reads_accounts) {
            let file = self.file_clear_of(path, own_mounts)?;
            let gids = self.config["process"]["user"]["additionalGids"].as_array();
            let gids = Vec::from_iter(gids.into_iter().flatten().map(Value::to_string));
            if !file.is_some_and(|file| accounts::is_harmless(&file, &gids)) {
                return Err(format!(
                    "with runc, {path} must be a plain file of the image, in no mount, and name no group with another group's number: use crun"
                ));
            }
        }
        Ok(())
    }

    fn real(&self, path: &str) -> Result<String, String> {
        let real = Resolved::new(self.root, path.as_ref()).map_err(unfollowable(path))?.path;
        real.into_os_string()
            .into_string()
            .map_err(|_| unfollowable(path)(io::ErrorKind::InvalidFilename.into()))
    }

    fn file_clear_of(&self, path: &str, mounts: &[&Path]) -> Result<Option<PathBuf>, String> {
        Ok(Resolved::new(self.root, path.as_ref())
            .map_err(unfollowable(path))?
            .file_clear_of(self.root, mounts))
    }
}

fn unfollowable(path: &str) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot follow {path:?} in the image ({error})")
}

fn check_apart(mounts: &[Value]) -> Result<(), String> {
    let mut places = Vec::from_iter(mounts.iter().map(place_of));
    places.sort();
    match places.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
        Some([outer, inner]) => {
            Err(format!("cannot mount on {inner:?}, which lies within the mount on {outer:?}"))
        }
        _ => Ok(()),
    }
}

fn place_of(mount: &Value) -> &Path {
    Path::new(mount["destination"].as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Returns where each mount goes, and then the first folder, or `sh` if the shell is to enter that.
    fn settled(links: &[(&str, &str)], own: &[&str], folder: &str) -> Result<String, String> {
        let root = tempfile::tempdir().unwrap();
        for folder in ["bin", "etc", "var"] {
            std::fs::create_dir(root.path().join(folder)).unwrap();
        }
        std::fs::write(root.path().join("bin/sh"), "").unwrap();
        for (link, target) in links {
            symlink(target, root.path().join(link)).unwrap();
        }
        let places = ["/dev", "/dev/shm", "/proc", "/etc/hosts"].iter().chain(own);
        let mounts = Vec::from_iter(places.map(|place| json!({"destination": place})));
        let config = json!({"mounts": mounts, "process": {"cwd": folder, "args": ["x"]}});
        let config =
            Bundle { root: root.path(), config, task_mounts: own.len(), reads_accounts: true }
                .settle()?;
        let places = config["mounts"].as_array().unwrap()[2..]
            .iter()
            .map(|mount| place_of(mount).to_str().unwrap());
        let process = &config["process"];
        let folder =
            if process["args"][0] == SHELL { "sh" } else { process["cwd"].as_str().unwrap() };
        Ok(Vec::from_iter(places.chain([folder])).join(" "))
    }

    #[test]
    fn the_runtime_enters_only_the_image_or_the_top_of_a_mount() {
        let links = [
            ("app", "/proc/1/root"),
            ("var/in", "../in/a"),
            ("var/top", "/in"),
            ("up", "../../var"),
        ];
        for (folder, entered) in [
            ("/new/folder", "/new/folder"),
            ("/up/./x/..", "/var"),
            ("/var/top", "/in"),
            ("/dev/shm", "sh"),
            ("/in/a", "sh"),
            ("/var/in", "sh"),
            ("/app", "sh"),
            ("/missing/../dev/fd/3", "sh"),
        ] {
            assert_eq!(
                settled(&links, &["/in"], folder).unwrap(),
                format!("/proc /etc/hosts /in {entered}"),
                "{folder}"
            );
        }
    }

    #[test]
    fn no_mount_point_lies_within_a_mount_of_the_task() {
        assert_eq!(settled(&[("etc/hosts", "/out/x")], &["/out"], "/").unwrap(), "/proc /out /");
        assert_eq!(
            settled(&[("var/run", "../run")], &["/var/run/a", "/run/b"], "/").unwrap(),
            "/proc /etc/hosts /run/a /run/b /"
        );
        for (link, own, cause) in [
            (("in", "/out/x"), &["/in", "/out"][..], "lies within the mount"),
            (("in", "/out"), &["/out", "/in"], "lies within the mount"),
            (("in", "/proc/1"), &["/in"], "leads to /proc/1"),
            (("in", ".."), &["/in"], "leads to /"),
            (("in", "in"), &["/in"], "Too many levels"),
            (("etc/passwd", "/proc/1/root/file"), &[], "with runc"),
            (("etc/group", "/in/link/../../file"), &["/in"], "with runc"),
            (("unused", "x"), &["/etc"], "with runc"),
            (("dev", "/out"), &["/out"], "a link at /dev"),
        ] {
            assert!(settled(&[link], own, "/").unwrap_err().contains(cause), "{link:?}");
        }
    }
}
