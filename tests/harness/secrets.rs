//! Setting a secret, and looking for where it has leaked.

use super::cluster::Cluster;

impl Cluster {
    /// `line` is the secret's name, and then any flags.
    #[track_caller]
    pub(crate) fn set_secret(&self, line: &str, value: impl AsRef<[u8]>) {
        self.start(&format!("secret set {line}")).feed(value).wait().succeeded();
    }

    /// The files in the cluster's folder that hold `text`.
    pub(crate) fn files_with(&self, text: &str) -> Vec<String> {
        let files = walkdir::WalkDir::new(self.path("")).into_iter().flatten();
        let has_text = |file: &walkdir::DirEntry| {
            file.file_type().is_file()
                && std::fs::read(file.path())
                    .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
        };
        files.filter(has_text).map(|file| file.path().display().to_string()).collect()
    }
}
