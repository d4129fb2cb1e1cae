//! NVIDIA GPUs, as their driver lists them.

use std::path::Path;

#[derive(Debug, PartialEq)]
pub(crate) struct Gpu {
    pub(crate) model: String,
    has_node: bool,
}

/// The GPUs that tasks could use on the system at `root`.
///
/// A container sees all of its host's in procfs, and has a node in `/dev` only for its own. A host
/// makes the nodes on first use, so where there are none at all, that says nothing.
pub(crate) fn gpus(root: &Path) -> Vec<Gpu> {
    let folders =
        std::fs::read_dir(root.join("proc/driver/nvidia/gpus")).into_iter().flatten().flatten();
    let gpu = |folder: std::fs::DirEntry| {
        let information =
            std::fs::read_to_string(folder.path().join("information")).unwrap_or_default();
        let field = |name: &str| {
            information
                .lines()
                .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        };
        let has_node = field("Device Minor")
            .is_some_and(|minor| root.join(format!("dev/nvidia{minor}")).exists());
        (field("GPU Excluded") != Some("Yes"))
            .then(|| Gpu { model: field("Model").unwrap_or_default().into(), has_node })
    };
    let mut gpus: Vec<_> = folders.filter_map(gpu).collect();
    if gpus.iter().any(|gpu| gpu.has_node) {
        gpus.retain(|gpu| gpu.has_node);
    }
    gpus
}

/// The model, if all have the same.
pub(crate) fn common_model(gpus: &[Gpu]) -> Option<&str> {
    let model = &gpus.first()?.model;
    gpus.iter().all(|gpu| gpu.model == *model).then_some(model)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn it_counts_those_that_are_not_excluded_and_in_a_container_only_its_own() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        assert_eq!(gpus(root), []);
        for (minor, (model, excluded)) in
            [("Tesla T4", "No"), ("NVIDIA A10", "No"), ("Tesla T4", "Yes")].into_iter().enumerate()
        {
            let folder = root.join(format!("proc/driver/nvidia/gpus/0000:0{minor}:00.0"));
            fs::create_dir_all(&folder).unwrap();
            let text = format!(
                "Model: \t\t {model}\nIRQ:   \t\t 11\nDevice Minor: \t {minor}\nGPU Excluded:\t {excluded}\n"
            );
            fs::write(folder.join("information"), text).unwrap();
        }
        assert_eq!((gpus(root).len(), common_model(&gpus(root))), (2, None));
        fs::create_dir(root.join("dev")).unwrap();
        fs::write(root.join("dev/nvidia1"), "").unwrap();
        assert_eq!((gpus(root).len(), common_model(&gpus(root))), (1, Some("NVIDIA A10")));
    }
}
