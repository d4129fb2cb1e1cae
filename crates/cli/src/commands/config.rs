use anyhow::Result;
use offerd_client::SettingView;

use crate::render::{self, Column, Format, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the settings
    List(Format),
    /// Change a setting, at once and durably
    Set {
        /// One of the keys that `offerd config list` shows
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
}

const COLUMNS: &[Column<SettingView>] = &[
    ("KEY", |setting| setting.key.clone()),
    ("VALUE", |setting| setting.value.clone()),
    ("DEFAULT", |setting| setting.default.clone()),
    ("MEANING", |setting| setting.description.clone()),
];

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::List(Format { json: true }) => render::json(&client.settings().await?),
        Command::List(_) => render::table(&client.settings().await?, COLUMNS),
        Command::Set { key, value } => {
            let setting = client.set_setting(&key, &value).await?;
            Ok(say!("Set {} to {}", setting.key, setting.value)?)
        }
    }
}
