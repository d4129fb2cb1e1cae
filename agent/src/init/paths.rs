//! Keeps the runtime out of everything but the image while it is still root.
//!
//! A runtime makes each mount point and enters the first folder before it changes to the task's user. It follows any link on
//! the way. So with a first folder of `/proc/1/root`, or one inside a mount, root would take the task where its user cannot
//! go. Checking such a path would not help, since another process can change a mount's links at any time.
//!
//! Nothing can change the image, though. So each path is resolved there, and the runtime is given the result, which has no
//! link in it and leads through none of the task's mounts.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// The runtime mounts these first, so what the image has beneath them does not matter.
const SYSTEM: [&str; 3] = ["/dev", "/proc", "/sys"];
/// As many as Linux follows.
const MOST_LINKS: u32 = 40;
const SHELL: &str = "/bin/sh";

/// Rewrites an OCI configuration for the image at `root`. The last `task_mounts` of its mounts are the task's own.
pub(super) fn settle(config: &mut Value, task_mounts: usize, root: &Path) -> Result<(), String> {
    let resolve = |path: &str| {
        let resolved = resolve(root, path.as_ref()).map_err(|error| error.to_string());
        let text = resolved
            .and_then(|path| path.to_str().map(String::from).ok_or("it is not UTF-8".into()));
        text.map_err(|why| format!("cannot follow {path:?} in the image ({why})"))
    };
    for path in SYSTEM {
        if resolve(path)? != path {
            return Err(format!("the image has a link at {path}, which must be a folder"));
        }
    }
    let mut mounts = config["mounts"].as_array().cloned().unwrap_or_default();
    let mut written = Vec::new();
    for mount in &mut mounts {
        let path = place_of(mount).to_string_lossy().into_owned();
        let real = resolve(&path)?;
        if Path::new(&real) != Path::new(&path) && (real == "/" || is_of_system(real.as_ref())) {
            return Err(format!("cannot mount on {path:?}, which in the image leads to {real}"));
        }
        mount["destination"] = real.into();
        written.push(PathBuf::from(path));
    }
    let own = mounts.split_off(mounts.len().saturating_sub(task_mounts));
    check_apart(&own)?;
    // One that the task has covered would be hidden anyway, as when it mounts the host's /dev/shm.
    mounts.retain(|other| !own.iter().any(|own| place_of(other).starts_with(place_of(own))));
    mounts.extend(own);

    let process = &mut config["process"];
    let folder = process["cwd"].as_str().unwrap_or("/").to_owned();
    let real = resolve(&folder)?;
    let mut places = mounts.iter().map(place_of).chain(written.iter().map(PathBuf::as_path));
    let is_inside = |place: &Path| {
        [&folder, &real]
            .iter()
            .any(|path| Path::new(path).ancestors().skip(1).any(|above| above == place))
    };
    if !places.any(is_inside) {
        process["cwd"] = real.into();
    } else if root.join(&resolve(SHELL)?[1..]).is_file() {
        let mut words =
            vec![json!(SHELL), json!("-c"), json!("cd \"$0\" && exec \"$@\""), json!(folder)];
        words.extend(process["args"].as_array().into_iter().flatten().cloned());
        (process["args"], process["cwd"]) = (words.into(), "/".into());
    } else {
        return Err(format!(
            "cannot start in {folder:?}: a folder inside a mount needs {SHELL} in the image"
        ));
    }
    config["mounts"] = mounts.into();
    Ok(())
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

fn is_of_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

/// Follows the image's links in a path, of which the last parts need not exist.
fn resolve(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let parts = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let (mut done, mut left, mut links) = (PathBuf::from("/"), parts(path), 0);
    while let Some(part) = left.pop() {
        if part == ".." {
            done.pop();
        } else if part == "/" || is_of_system(&done) {
            done.push(part);
        } else if part != "." {
            let within = done.strip_prefix("/").expect("it is absolute");
            match root.join(within).join(&part).read_link() {
                Ok(_) if links == MOST_LINKS => return Err(rustix::io::Errno::LOOP.into()),
                Ok(target) => {
                    links += 1;
                    left.extend(parts(&target));
                }
                Err(error)
                    if [ErrorKind::NotFound, ErrorKind::InvalidInput].contains(&error.kind()) =>
                {
                    done.push(part)
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(done)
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
        let mut config = json!({"mounts": mounts, "process": {"cwd": folder, "args": ["x"]}});
        settle(&mut config, own.len(), root.path())?;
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
            (("dev", "/out"), &["/out"], "a link at /dev"),
        ] {
            assert!(settled(&[link], own, "/").unwrap_err().contains(cause), "{link:?}");
        }
    }
}
