//! The keys with which secrets are encrypted, and the file `secrets.key` that holds them.
//!
//! A cluster usually has one key. It gains another when a master leads that has none, as after a restore without the
//! file. Keys are therefore only ever added, and each secret names the one that it needs.

use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};

use crate::error::Error;
use crate::records::secrets::Sealed;

const FILE: &str = "secrets.key";
const HEADER: &str = "# These keys decrypt the cluster's secrets. Backups leave them out: keep a copy somewhere else.\n";
/// Far more than any cluster gathers. It bounds what a caller can have a master write.
const MOST_KEYS: usize = 1024;

type Key = [u8; 32];

#[derive(Clone)]
pub(crate) struct SecretKeys {
    path: PathBuf,
    /// Each of them is in the file.
    keys: Arc<Mutex<Vec<Key>>>,
}

impl SecretKeys {
    pub(crate) fn load(data_dir: &std::path::Path) -> Result<Self, Error> {
        let path = data_dir.join(FILE);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(Error::file(&path))?,
        };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let parse = |(line, number): (&str, usize)| {
            hex::FromHex::from_hex(line)
                .map_err(|_| Error::SecretKeys { path: path.clone(), line: number })
        };
        let keys = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(parse);
        Ok(Self { keys: Arc::new(Mutex::new(keys.collect::<Result<_, _>>()?)), path })
    }

    pub(crate) fn all(&self) -> Vec<Vec<u8>> {
        self.lock().iter().map(|key| key.to_vec()).collect()
    }

    /// Adds those of another master that are new. This writes to the disk.
    pub(crate) fn add(&self, others: &[Vec<u8>]) -> Result<(), Error> {
        let mut keys = self.lock();
        let mut all = keys.clone();
        for key in others.iter().filter_map(|key| Key::try_from(&key[..]).ok()) {
            if !all.contains(&key) && all.len() < MOST_KEYS {
                all.push(key);
            }
        }
        if all.len() > keys.len() {
            let lines: String = all.iter().map(|key| hex::encode(key) + "\n").collect();
            offerd_proto::write_secret(&self.path, (HEADER.to_owned() + &lines).as_bytes())
                .map_err(Error::file(&self.path))?;
            *keys = all;
        }
        Ok(())
    }

    /// Makes a key if there is none. This writes to the disk.
    pub(crate) fn ensure_one(&self) -> Result<(), Error> {
        if self.lock().is_empty() { self.add(&[random::<32>()?.to_vec()]) } else { Ok(()) }
    }

    /// Encrypts `value`. It can be opened only with the same `label`, so a stored value cannot be moved to another role.
    pub(super) fn seal(&self, value: &[u8], label: &str) -> Result<Sealed, Error> {
        self.ensure_one()?;
        let (key, nonce, mut bytes) = (self.lock()[0], random::<NONCE_LEN>()?, value.to_vec());
        cipher(&key)
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(label),
                &mut bytes,
            )
            .map_err(|_| Error::Internal("cannot encrypt a secret".into()))?;
        Ok(Sealed { key: name_of(&key), bytes: [&nonce[..], &bytes].concat() })
    }

    /// `None` if this master lacks the key, or the value or its label has been changed.
    pub(super) fn open(&self, sealed: &Sealed, label: &str) -> Option<Vec<u8>> {
        let key = *self.lock().iter().find(|key| name_of(key) == sealed.key)?;
        let (nonce, bytes) = sealed.bytes.split_first_chunk()?;
        let (nonce, mut bytes) = (Nonce::assume_unique_for_key(*nonce), bytes.to_vec());
        Some(cipher(&key).open_in_place(nonce, Aad::from(label), &mut bytes).ok()?.to_vec())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Key>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn cipher(key: &Key) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, key).expect("the key has its length"))
}

fn name_of(key: &Key) -> String {
    offerd_proto::sha256(&hex::encode(key))[..16].into()
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let bytes = generate(&SystemRandom::new()).map(ring::rand::Random::expose);
    bytes.map_err(|_| Error::Internal("the system gives no random numbers".into()))
}

impl fmt::Debug for SecretKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretKeys").field("path", &self.path).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_under_its_own_label_and_with_a_key_that_was_shared() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [one, other] =
            folders.each_ref().map(|folder| SecretKeys::load(folder.path()).unwrap());
        other.ensure_one().unwrap();
        let sealed = one.seal(b"value", "a").unwrap();
        assert_eq!((one.open(&sealed, "b"), other.open(&sealed, "a")), (None, None));
        other.add(&one.all()).unwrap();

        let file = folders[1].path().join(FILE);
        let edited = std::fs::read_to_string(&file).unwrap().replace('\n', " \r\n\r\n");
        std::fs::write(&file, format!("\u{feff}{edited}")).unwrap();
        let reloaded = SecretKeys::load(folders[1].path()).unwrap();
        assert_eq!(
            (reloaded.all().len(), reloaded.open(&sealed, "a").unwrap()),
            (2, b"value".into())
        );

        std::fs::write(&file, "\n0f\n").unwrap();
        assert!(SecretKeys::load(folders[1].path()).unwrap_err().to_string().contains("line 2"));
    }
}
