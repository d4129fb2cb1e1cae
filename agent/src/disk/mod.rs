//! The agent's files: the layout of its work folder, and the sandboxes and output of its tasks.

pub(crate) mod output;
mod remover;
pub(crate) mod sandboxes;
pub(crate) mod segments;
mod work_dir;

pub(crate) use remover::SandboxRemover;
pub(crate) use work_dir::{WorkDir, access_file};
