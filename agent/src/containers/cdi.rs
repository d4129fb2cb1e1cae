//! Reads from the host's Container Device Interface specifications what a container needs in order to use a GPU.
//!
//! The maker's tool writes those files, and lists in them each device's nodes and the driver's libraries.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

/// The agent finds NVIDIA's GPUs by itself, so their specification is preferred to another maker's.
const USUAL_KIND: &str = "nvidia.com/gpu";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Specification {
    kind: String,
    #[serde(default)]
    devices: Vec<Device>,
    /// What any of its devices needs.
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Edits {
    pub(super) env: Vec<String>,
    pub(super) device_nodes: Vec<DeviceNode>,
    pub(super) mounts: Vec<Mount>,
    pub(super) hooks: Vec<Hook>,
    pub(super) additional_gids: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeviceNode {
    pub(super) path: String,
    pub(super) host_path: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Mount {
    pub(super) host_path: String,
    pub(super) container_path: String,
    #[serde(rename = "type")]
    pub(super) kind: Option<String>,
    #[serde(default)]
    pub(super) options: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hook {
    pub(super) hook_name: String,
    pub(super) path: String,
    #[serde(default)]
    pub(super) args: Vec<String>,
    #[serde(default)]
    pub(super) env: Vec<String>,
    pub(super) timeout: Option<u32>,
}

impl Edits {
    /// Adds those of `more` that it lacks.
    fn merge(&mut self, more: &Self) {
        fn add<T: Clone + PartialEq>(own: &mut Vec<T>, more: &[T]) {
            own.extend(Vec::from_iter(more.iter().filter(|&each| !own.contains(each)).cloned()));
        }
        add(&mut self.env, &more.env);
        add(&mut self.device_nodes, &more.device_nodes);
        add(&mut self.mounts, &more.mounts);
        add(&mut self.hooks, &more.hooks);
        add(&mut self.additional_gids, &more.additional_gids);
    }
}

/// The edits for some GPUs, each of which is given by all the names that it may have.
pub(super) fn edits_for(folders: &[PathBuf], gpus: &[Vec<String>]) -> Result<Edits, String> {
    let mut edits = Edits::default();
    if gpus.is_empty() {
        return Ok(edits);
    }
    let (mut specifications, mut unreadable) = (Vec::new(), None);
    for file in folders.iter().rev().flat_map(|folder| files_in(folder)) {
        match read(&file) {
            Ok(specification) => specifications.push(specification),
            Err(why) => unreadable = Some(format!("cannot read {file:?} ({why})")),
        }
    }
    specifications.retain(|each| each.kind.ends_with("/gpu"));
    specifications.sort_by_key(|each| each.kind != USUAL_KIND);
    for names in gpus {
        let devices = || {
            specifications
                .iter()
                .flat_map(|each| each.devices.iter().map(move |device| (each, device)))
        };
        let found =
            names.iter().find_map(|name| devices().find(|(_, device)| device.name == *name));
        let (specification, device) = found.ok_or_else(|| {
            unreadable.clone().unwrap_or_else(|| format!(
                "no CDI specification in {folders:?} has GPU {}: make one with `nvidia-ctk cdi generate --output /etc/cdi/nvidia.yaml`, and restart the agent",
                names[0]
            ))
        })?;
        edits.merge(&specification.container_edits);
        edits.merge(&device.container_edits);
    }
    Ok(edits)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|end| end == "yaml" || end == "json"))
        .collect();
    files.sort();
    files
}

/// JSON is YAML too.
fn read(file: &Path) -> Result<Specification, String> {
    let text = fs::read_to_string(file).map_err(|error| error.to_string())?;
    let parsed = serde_saphyr::from_str(text.trim_start_matches('\u{feff}'));
    parsed.map_err(|error| error.to_string().lines().next().unwrap_or_default().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_gets_its_own_nodes_and_the_common_ones_once_from_yaml_or_json() {
        let yaml = "\u{feff}---\r\ncdiVersion: 0.5.0\r\nkind: nvidia.com/gpu\r\ndevices:\r\n- name: 0\r\n  containerEdits:\r\n    deviceNodes:\r\n    - path: /dev/a\r\n\
            - name: \"1\"\r\n  containerEdits: {deviceNodes: [{path: /dev/b}]}\r\ncontainerEdits:\r\n  deviceNodes:\r\n  - path: /dev/control\r\n";
        let json = "{\n\t\"kind\": \"nvidia.com/gpu\",\n\t\"devices\": [{\"name\": \"0\", \"containerEdits\": {\"deviceNodes\": [{\"path\": \"/dev/a\"}]}},\
            {\"name\": \"1\", \"containerEdits\": {\"deviceNodes\": [{\"path\": \"/dev/b\"}]}}], \"containerEdits\": {\"deviceNodes\": [{\"path\": \"/dev/control\"}]}}";
        for (file, text) in [("nvidia.yaml", yaml), ("nvidia.json", json)] {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join(file), text).unwrap();
            let nodes = |gpus: &[&[&str]]| {
                let gpus: Vec<_> = gpus
                    .iter()
                    .map(|names| names.iter().map(|&name| name.into()).collect())
                    .collect();
                let edits = edits_for(&[folder.path().into()], &gpus)?;
                Ok::<_, String>(Vec::from_iter(
                    edits.device_nodes.into_iter().map(|node| node.path),
                ))
            };
            assert_eq!(nodes(&[&["GPU-b", "1"]]).unwrap(), ["/dev/control", "/dev/b"]);
            assert_eq!(nodes(&[&["0"], &["1"]]).unwrap(), ["/dev/control", "/dev/a", "/dev/b"]);
            assert!(nodes(&[&["GPU-c"]]).unwrap_err().contains("has GPU GPU-c"));
        }
    }
}
