//! NVIDIA GPUs: which of them the agent has for tasks, and what a task is told to call them.

use std::collections::BTreeSet;
use std::path::Path;

use offerd_model::{Attributes, Invalid};

/// A GPU as its driver lists it.
#[derive(Debug, Clone, PartialEq)]
struct Gpu {
    model: String,
    uuid: Option<String>,
    has_node: bool,
}

/// Which GPUs the operator has given to the agent.
#[derive(Debug)]
pub(crate) enum GpuChoice {
    All,
    /// By `--gpu-devices`. They are taken on trust.
    Named(Vec<String>),
    /// By `CUDA_VISIBLE_DEVICES`. That may be set on machines with no GPU too, so only those that exist are counted.
    Visible(Vec<String>),
}

/// The agent's GPUs. The master knows each by its index here.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct GpuNames {
    names: Vec<String>,
    /// Whether they are all the machine's, so that an index here is the driver's number too.
    are_all: bool,
    /// Their model, if it is known and all have the same.
    model: Option<String>,
}

impl GpuChoice {
    pub(crate) fn new(named: Option<Vec<String>>, visible: Option<String>) -> Self {
        // CUDA reads such a list only up to the first entry that cannot be a device, such as -1.
        let visible = visible.map(|list| {
            list.split(',')
                .map(str::trim)
                .take_while(|name| is_device(name))
                .map(Into::into)
                .collect()
        });
        named.map(Self::Named).or(visible.map(Self::Visible)).unwrap_or(Self::All)
    }

    /// The GPUs for tasks on the system at `root`. `stated` is their number, if the operator has given that.
    pub(super) fn resolve(&self, root: &Path, stated: Option<u64>) -> Result<GpuNames, Invalid> {
        let gpus = gpus(root);
        let (names, source) = match self {
            Self::All => return Ok(GpuNames::of_all(&gpus, stated)),
            Self::Named(names) => (names.clone(), "--gpu-devices"),
            Self::Visible(names) => {
                let exists = |name: &&String| stated.is_some() || may_be_among(name, &gpus);
                (names.iter().take_while(exists).cloned().collect(), "CUDA_VISIBLE_DEVICES")
            }
        };
        let mut seen = BTreeSet::new();
        if let Some(name) = names.iter().find(|&name| !is_device(name) || !seen.insert(name)) {
            let why = format!("is in {source} twice, or is neither a GPU's number nor its UUID");
            return Err(Invalid::text(name, why));
        }
        if let Some(stated) = stated.filter(|&stated| stated > names.len() as u64) {
            return Err(Invalid::new(format!(
                "--resources has {stated} gpus, and {source} names {}: make them agree",
                names.len()
            )));
        }
        // The order in which CUDA numbers unlike models is not known here.
        let by_uuid =
            names.iter().map(|name| gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(name)));
        let chosen: Option<Vec<_>> = by_uuid.map(Option::<&Gpu>::cloned).collect();
        Ok(GpuNames {
            model: common_model(chosen.as_ref().unwrap_or(&gpus)),
            names,
            are_all: false,
        })
    }
}

impl GpuNames {
    /// A number can mean another device after a reboot or under another `CUDA_DEVICE_ORDER`, and a UUID cannot.
    fn of_all(gpus: &[Gpu], stated: Option<u64>) -> Self {
        let are_enough = stated.is_none_or(|stated| stated <= gpus.len() as u64);
        let uuids: Option<Vec<_>> = gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        let numbers = || (0..gpus.len()).map(|index| index.to_string()).collect();
        Self {
            names: uuids.filter(|_| are_enough).unwrap_or_else(numbers),
            model: common_model(gpus),
            are_all: true,
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.names.len() as u64
    }

    /// What CUDA calls a GPU. One that the operator has stated beyond those that were found goes by its index.
    pub(crate) fn name(&self, index: u32) -> String {
        self.names.get(index as usize).cloned().unwrap_or_else(|| index.to_string())
    }

    /// The names by which a CDI specification may know a GPU, the surest first.
    pub(crate) fn aliases(&self, index: u32) -> Vec<String> {
        [self.name(index)].into_iter().chain(self.are_all.then(|| index.to_string())).collect()
    }

    /// What CUDA calls these GPUs in a container that has no others. It numbers them from 0 there.
    pub(crate) fn names_in_container(&self, indices: &[u32]) -> Vec<String> {
        let rename = |(place, name): (usize, String)| {
            if name.parse::<u16>().is_ok() { place.to_string() } else { name }
        };
        indices.iter().map(|&index| self.name(index)).enumerate().map(rename).collect()
    }

    /// Adds `gpu-model`, unless it is stated, the models differ, or the name cannot be an attribute's value.
    pub(crate) fn with_model(&self, stated: Attributes) -> Attributes {
        let pairs = stated.iter().chain(self.model.as_deref().map(|model| ("gpu-model", model)));
        Attributes::new(pairs.map(|(name, value)| (name.into(), value.into()))).unwrap_or(stated)
    }
}

fn is_device(name: &str) -> bool {
    let is_plain = name.chars().all(|each| each.is_ascii_alphanumeric() || "-/".contains(each));
    name.parse::<u16>().is_ok()
        || (is_plain && (name.starts_with("GPU-") || name.starts_with("MIG-")))
}

fn may_be_among(name: &str, gpus: &[Gpu]) -> bool {
    name.parse().map_or(!gpus.is_empty(), |number: usize| number < gpus.len())
}

/// The GPUs that tasks could use on the system at `root`, in the order of the PCI bus.
///
/// A container sees all of its host's in procfs, and has a node in `/dev` only for its own. A host
/// makes the nodes on first use, so where there are none at all, that says nothing.
fn gpus(root: &Path) -> Vec<Gpu> {
    let folders =
        std::fs::read_dir(root.join("proc/driver/nvidia/gpus")).into_iter().flatten().flatten();
    let gpu = |folder: std::path::PathBuf| {
        let information = std::fs::read_to_string(folder.join("information")).unwrap_or_default();
        let field = |name: &str| {
            information
                .lines()
                .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        };
        let has_node = field("Device Minor")
            .is_some_and(|minor| root.join(format!("dev/nvidia{minor}")).exists());
        // Until a GPU has first been used, its UUID can be all question marks.
        let uuid = field("GPU UUID").filter(|uuid| is_device(uuid)).map(Into::into);
        (field("GPU Excluded") != Some("Yes")).then(|| Gpu {
            model: field("Model").unwrap_or_default().into(),
            uuid,
            has_node,
        })
    };
    let folders = BTreeSet::from_iter(folders.map(|folder| folder.path()));
    let mut gpus: Vec<_> = folders.into_iter().filter_map(gpu).collect();
    if gpus.iter().any(|gpu| gpu.has_node) {
        gpus.retain(|gpu| gpu.has_node);
    }
    gpus
}

/// The model, if all have the same.
fn common_model(gpus: &[Gpu]) -> Option<String> {
    let model = &gpus.first()?.model;
    gpus.iter().all(|gpu| gpu.model == *model).then(|| model.clone())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Each GPU is its model, its UUID, and whether it is excluded.
    fn machine_with(gpus: &[(&str, &str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (minor, (model, uuid, excluded)) in gpus.iter().enumerate() {
            let folder = root.path().join(format!("proc/driver/nvidia/gpus/0000:0{minor}:00.0"));
            fs::create_dir_all(&folder).unwrap();
            let text = format!(
                "Model: \t\t {model}\nIRQ:   \t\t 11\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\nGPU Excluded:\t {excluded}\n"
            );
            fs::write(folder.join("information"), text).unwrap();
        }
        root
    }

    fn found(root: &Path, visible: Option<&str>, stated: Option<u64>) -> (String, Option<String>) {
        let GpuNames { names, model, .. } =
            GpuChoice::new(None, visible.map(Into::into)).resolve(root, stated).unwrap();
        (names.join(","), model)
    }

    #[test]
    fn it_counts_those_that_are_not_excluded_and_in_a_container_only_its_own() {
        assert_eq!(found(machine_with(&[]).path(), None, None), (String::new(), None));
        let root =
            machine_with(&[("T4", "GPU-a", "No"), ("A10", "GPU-b", "No"), ("T4", "GPU-c", "Yes")]);
        let root = root.path();
        assert_eq!(found(root, None, None), ("GPU-a,GPU-b".into(), None));
        assert_eq!(found(root, Some("GPU-a"), None), ("GPU-a".into(), Some("T4".into())));
        fs::create_dir(root.join("dev")).unwrap();
        fs::write(root.join("dev/nvidia1"), "").unwrap();
        assert_eq!(found(root, None, None), ("GPU-b".into(), Some("A10".into())));
    }

    #[test]
    fn numbers_are_used_unless_every_uuid_is_known() {
        let root = machine_with(&[("T4", "GPU-a", "No"), ("T4", "GPU-????", "No")]);
        assert_eq!(found(root.path(), None, None).0, "0,1");
    }

    #[test]
    fn the_agent_keeps_to_the_devices_that_are_visible_to_it() {
        let root =
            machine_with(&[("T4", "GPU-a", "No"), ("T4", "GPU-b", "No"), ("T4", "GPU-c", "No")]);
        let names = |visible, stated| found(root.path(), Some(visible), stated).0;
        let lists = ["2, 1", "", "-1", "NoDevFiles", "1,7,0"];
        assert_eq!(lists.map(|list| names(list, None)), ["2,1", "", "", "", "1"]);
        assert_eq!(names("4,5,6", Some(3)), "4,5,6");
        let too_many = GpuChoice::new(None, Some("4".into())).resolve(root.path(), Some(2));
        assert!(too_many.unwrap_err().to_string().contains("CUDA_VISIBLE_DEVICES names 1"));
    }
}
