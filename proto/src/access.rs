//! Access files: where a cluster's masters are, whom to trust, and the token to show.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use offerd_model::Invalid;
use serde::{Deserialize, Serialize};
use tonic::codegen::http::uri::Authority;

/// The port of a master whose address names none.
pub const DEFAULT_PORT: u16 = 7050;

const PACKAGED_DATA_DIR: &str = "/var/lib/offerd";
/// A real access file has under 2 KiB.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A master's `HOST:PORT`. The port can be left out of the text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MasterAddress(String);

impl MasterAddress {
    /// The host name or IP address.
    pub fn host(&self) -> &str {
        self.0.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']))
    }

    /// Reads an address, which gets `default_port` if it names none.
    pub fn with_default_port(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let invalid = || Invalid::text(text, "is not an address: write HOST or HOST:PORT");
        let is_ipv6 = |host: &str| format!("{host}:0").parse::<SocketAddr>().is_ok();
        let authority: Authority = text.trim().parse().map_err(|_| invalid())?;
        match (authority.host(), authority.port_u16()) {
            ("", _) => Err(invalid()),
            (host, _) if host.contains(['[', ']']) && !is_ipv6(host) => Err(invalid()),
            (host, None) if host.parse::<u16>().is_ok_and(|port| port > 0) => {
                Err(Invalid::text(text, "is only a port: write HOST:PORT"))
            }
            (host, None) if host == authority.as_str() => {
                Ok(Self(format!("{host}:{default_port}")))
            }
            (host, Some(port)) if authority.as_str().starts_with(host) => {
                Ok(Self(format!("{host}:{port}")))
            }
            _ => Err(invalid()),
        }
    }
}

impl FromStr for MasterAddress {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::with_default_port(text, DEFAULT_PORT)
    }
}

impl From<SocketAddr> for MasterAddress {
    fn from(address: SocketAddr) -> Self {
        Self(address.to_string())
    }
}

impl TryFrom<String> for MasterAddress {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for MasterAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// All that it takes to reach a cluster and be let in.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Access {
    /// The masters, which are tried in order.
    pub masters: Vec<MasterAddress>,
    /// The cluster's certificate authority, as PEM.
    pub ca: String,
    /// The secret that says who is calling.
    pub token: String,
    /// The name in the masters' certificates, if an operator has brought their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// See [`Access::cluster`].
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
}

/// An access file that cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct AccessError(String);

impl Access {
    /// Access from its parts.
    pub fn new(masters: Vec<MasterAddress>, ca: String, token: String) -> Self {
        Self { masters, ca, token, server_name: None, cluster: None }
    }

    /// Tells one cluster from another. It is the hash of the CA that the cluster made for itself.
    #[doc(hidden)]
    pub fn cluster(&self) -> String {
        self.cluster.clone().unwrap_or_else(|| sha256(&self.ca))
    }

    /// Reads an access file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, AccessError> {
        let path = path.as_ref();
        let mut text = String::new();
        let read = File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        let access = match read {
            Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => Err("it is over 1 MiB".to_owned()),
            Ok(_) => Self::parse(&text),
            Err(error) => Err(error.to_string()),
        };
        access.map_err(|problem| {
            AccessError(format!("cannot use the access file {path:?} ({problem}): get one from an operator, or copy one from the master's data folder"))
        })
    }

    /// Reads the file that `OFFERD_ACCESS` names, else the operator's in the default data folder, else that
    /// of the packaged master.
    pub fn find() -> Result<Self, AccessError> {
        if let Some(path) = variable("OFFERD_ACCESS") {
            return Self::load(path);
        }
        let packaged = variable("OFFERD_DATA_DIR").is_none().then(|| PACKAGED_DATA_DIR.into());
        let mut paths = Self::default_data_dir()
            .into_iter()
            .chain(packaged)
            .map(|dir| dir.join("operator.access"));
        match paths.find(|path| !matches!(path.try_exists(), Ok(false))) {
            Some(path) => Self::load(path),
            None => Err(AccessError(
                "no cluster is set up here: start one with `offerd dev`, or name an access file with --access or OFFERD_ACCESS"
                    .into(),
            )),
        }
    }

    /// Where a master keeps its data unless it is told otherwise: `OFFERD_DATA_DIR`, else
    /// `$XDG_DATA_HOME/offerd`, else `~/.local/share/offerd`.
    pub fn default_data_dir() -> Option<PathBuf> {
        let data_home = || {
            variable("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")))
        };
        variable("OFFERD_DATA_DIR").or_else(|| Some(data_home()?.join("offerd")))
    }

    /// The text of an access file.
    pub fn to_toml(&self) -> String {
        let fields = toml::to_string(self).expect("strings are always valid TOML");
        format!(
            "# Access to an offerd cluster. Whoever has the token can run code on it.\n{fields}"
        )
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut access: Self =
            offerd_model::files::parse_toml(text).map_err(|error| error.to_string())?;
        access.token = access.token.trim().to_owned();
        access.ca = offerd_model::files::tidy_pem(&access.ca);
        if access.masters.is_empty() {
            Err("`masters` is empty".into())
        } else if !access.ca.contains("-----BEGIN CERTIFICATE-----") {
            Err("`ca` is not a PEM certificate".into())
        } else if access.token.is_empty()
            || !access.token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            Err("`token` is not a token".into())
        } else {
            Ok(access)
        }
    }
}

/// Leaves the token out.
impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("masters", &self.masters).finish_non_exhaustive()
    }
}

/// Replaces a file whole and durably, with mode 0600.
pub fn write_secret(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    std::io::Write::write_all(&mut file, bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// In hexadecimal.
pub fn sha256(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Access {
        let ca = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        Access::new(vec!["[::1]:7051".parse().unwrap()], ca.into(), "s3cret".into())
    }

    #[test]
    fn an_address_gets_the_default_port_and_nothing_else_is_guessed() {
        let address: MasterAddress = " master.example ".parse().unwrap();
        assert_eq!(
            (address.to_string().as_str(), address.host()),
            ("master.example:7050", "master.example")
        );
        assert_eq!(sample().masters[0].host(), "::1");
        for text in ["", ":7050", "a:b", "a:70500", "https://a:1", "me@a:1", "a b", "::1"] {
            assert!(text.parse::<MasterAddress>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_or_pasted_with_indents_reads_the_same() {
        let clean = sample().to_toml();
        for text in [
            clean.clone(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', " \n  "),
        ] {
            assert_eq!(Access::parse(&text), Ok(sample()), "{text:?}");
        }
    }

    #[test]
    fn a_broken_file_names_the_line_and_keeps_the_token_to_itself() {
        let problem = Access::parse(&sample().to_toml().replace("s3cret\"", "s3cret")).unwrap_err();
        assert!(problem.starts_with("line 8: ") && !problem.contains("s3cret"), "{problem}");
        assert_eq!(Access::parse("masters = []\nca = ''"), Err("missing field `token`".into()));
        assert!(!format!("{:?}", sample()).contains("s3cret"));
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(Access::load("/dev/zero").unwrap_err().to_string().contains("over 1 MiB"));
    }
}
