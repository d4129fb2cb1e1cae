//! The flags of `offerd run` that give its tasks an image, volumes and secrets.

use offerd_client::{Image, Invalid, Mount, SecretUse, TaskSpec, VolumeMount};

use crate::render::remark;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Image, volumes and secrets")]
#[group(skip)]
pub(super) struct Flags {
    /// Run in a container of this image, as python:3.12. The command is then optional, and follows the image's entrypoint
    #[arg(long, value_name = "REF")]
    image: Option<Image>,
    /// Run the command by itself, and not through the image's entrypoint
    #[arg(long, requires = "image")]
    no_entrypoint: bool,
    /// Show the container a path of the agent's host, which its --allow-mount must cover. Can be repeated
    #[arg(long, value_name = "SRC:DST[:ro]", requires = "image")]
    mount: Vec<Mount>,
    /// Mount a volume of the role. PATH is a name in the sandbox, or with --image any absolute path. Can be repeated
    #[arg(long, value_name = "NAME:PATH[:ro]")]
    volume: Vec<VolumeMount>,
    /// Put a secret of the role in a variable [default VAR: NAME]. Can be repeated
    #[arg(long, value_name = "NAME[=VAR]")]
    secret: Vec<SecretUse>,
    /// Put a secret in a file, and the file's path in a variable [default VAR: NAME_FILE]. Can be repeated
    #[arg(long, value_name = "NAME[=VAR]", value_parser = secret_file)]
    secret_file: Vec<SecretUse>,
}

fn secret_file(text: &str) -> Result<SecretUse, Invalid> {
    SecretUse::parse(text, SecretUse::in_file)
}

impl Flags {
    /// What to call a job that has no command.
    pub(super) fn image_name(&self) -> &str {
        self.image.as_ref().map_or("", Image::repository)
    }

    pub(super) fn apply(self, task: &mut TaskSpec) {
        (task.image, task.skip_entrypoint) = (self.image, self.no_entrypoint);
        (task.mounts, task.volumes) = (self.mount, self.volume);
        task.secrets = [self.secret, self.secret_file].concat();
        for SecretUse { name, variable, .. } in &task.secrets {
            if variable.contains(['.', '-']) {
                remark!(
                    "offerd: a shell would drop the variable {variable:?}. Choose another, as {name}=VAR"
                );
            }
        }
    }
}
