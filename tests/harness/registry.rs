//! A real registry on loopback: Debian's `docker-registry`, filled by skopeo.

use std::path::{Path, PathBuf};

use super::{Cluster, Process, dying_with_the_test, until};

pub(crate) struct Registry {
    /// Its host and port.
    pub(crate) address: String,
    folder: PathBuf,
    _process: Process,
}

impl Registry {
    /// One that anyone may use, over plain HTTP. It has the image `busybox:1`.
    pub(crate) fn start(cluster: &Cluster) -> Self {
        let registry = Self::serve(cluster.path("registry"), &[]);
        registry.push("busybox");
        registry
    }

    /// Another server for the same images. `settings` are variables of `docker-registry`, less `REGISTRY_`.
    pub(crate) fn again_with(&self, settings: &[(&str, &str)]) -> Self {
        Self::serve(self.folder.clone(), settings)
    }

    fn serve(folder: PathBuf, settings: &[(&str, &str)]) -> Self {
        let config = folder.with_extension("yml");
        let text = format!(
            "{{version: 0.1, storage: {{filesystem: {{rootdirectory: {folder:?}}}}}, http: {{addr: '127.0.0.1:0'}}}}"
        );
        std::fs::write(&config, text).unwrap();
        let mut command = dying_with_the_test("docker-registry");
        command.arg("serve").arg(config);
        command.envs(settings.iter().map(|(name, value)| (format!("REGISTRY_{name}"), value)));
        let process = Process::start(command);
        let address = until(|| {
            let log = process.stderr();
            Some(log.split_once("listening on ")?.1.split_once(['"', ','])?.0.to_owned())
        });
        Self { address, folder, _process: process }
    }

    /// The full name of `REPOSITORY:TAG`.
    pub(crate) fn image(&self, name: &str) -> String {
        format!("{}/{name}", self.address)
    }

    /// Pushes an image of `tests/containers/images` as `NAME:1`.
    pub(crate) fn push(&self, name: &str) -> String {
        self.shell(&format!("push oci:$OFFERD_IMAGES/{name}:1 {name}:1"));
        self.image(&format!("{name}:1"))
    }

    /// Pushes as `name` what `script` makes of `image:1`, which is a copy of busybox.
    #[track_caller]
    pub(crate) fn build(&self, name: &str, script: &str) -> String {
        self.shell(&format!(
            "cp -r $OFFERD_IMAGES/busybox image\n{script}\npush oci:image:1 {name}"
        ));
        self.image(name)
    }

    /// Runs a script in an empty folder. It has the registry in `$R`, and two functions: `push FROM NAME FLAGS..`, and
    /// `layer FOLDER`, which adds a folder's files to `image:1`.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        let functions = r#"
            push() { from=$1 to=$2; shift 2; skopeo --insecure-policy copy -q --dest-tls-verify=false "$@" $from docker://$R/$to; }
            layer() { tar -cf layer.tar -C $1 .; umoci raw add-layer --image image:1 layer.tar; }"#;
        let folder = tempfile::tempdir_in(self.folder.parent().unwrap()).unwrap();
        let mut command = dying_with_the_test("sh");
        command.args(["-ec", &format!("{functions}\n{script}")]).env("R", &self.address);
        command.current_dir(&folder).env("HOME", folder.path());
        Process::start(command).wait().succeeded()
    }

    /// The file in which it keeps a blob.
    pub(crate) fn blob(&self, digest: &str) -> PathBuf {
        let hash = digest.strip_prefix("sha256:").unwrap();
        self.folder.join(
            Path::new("docker/registry/v2/blobs/sha256").join(&hash[..2]).join(hash).join("data"),
        )
    }

    /// What skopeo says of an image, with its `Digest` and `Layers`.
    pub(crate) fn inspect(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(
            &self.shell(&format!("skopeo inspect --tls-verify=false docker://$R/{name}")),
        )
        .unwrap()
    }
}
