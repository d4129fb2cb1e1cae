//! The list of a sweep.

use std::io::{self, Read};
use std::sync::Arc;

use offerd_model::{Invalid, limits};

use crate::entries::Entry;
use crate::{Files, Tier, pack};

/// Only the place of every so-manyth item is kept, so a list takes little more memory than its text.
const STRIDE: u64 = 32;

/// One line of text for each task of a job. Clones share the text.
#[derive(Clone)]
pub struct Items(Arc<List>);

#[derive(Default)]
struct List {
    /// Each item ends in a newline.
    text: String,
    marks: Vec<usize>,
    count: u64,
    longest: usize,
}

impl Items {
    /// A list of these items, in order. An item cannot hold a newline or a NUL.
    pub fn new(items: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Invalid> {
        let mut list = List::default();
        for item in items {
            let item = item.as_ref();
            if item.len() > limits::ITEM_BYTES {
                return Err(Invalid::new(format!(
                    "item {} is over {} KiB: put the data in a file, and list the file's name",
                    list.count,
                    limits::ITEM_BYTES >> 10
                )));
            } else if item.contains(['\0', '\n']) {
                return Err(Invalid::text(
                    item,
                    "holds a NUL byte or a newline: give one item on each line",
                ));
            } else if list.text.len() + item.len() >= limits::LIST_BYTES {
                return Err(Invalid::new(format!(
                    "the list is over {} MiB: split it",
                    limits::LIST_BYTES >> 20
                )));
            }
            if list.count % STRIDE == 0 {
                list.marks.push(list.text.len());
            }
            list.text.extend([item, "\n"]);
            (list.count, list.longest) = (list.count + 1, list.longest.max(item.len()));
        }
        if list.count == 0 {
            return Err(Invalid::new("the list has no items, so there is nothing to run"));
        }
        list.text.shrink_to_fit();
        Ok(Self(list.into()))
    }

    /// How many items there are.
    pub fn count(&self) -> u64 {
        self.0.count
    }

    /// The item of the task with this index.
    pub fn get(&self, index: u64) -> Option<&str> {
        let mark = *self.0.marks.get(usize::try_from(index / STRIDE).ok()?)?;
        self.0.text[mark..].split_terminator('\n').nth((index % STRIDE) as usize)
    }

    /// The list as an archive, to upload and then name in [`JobSpec::items`](offerd_model::job::JobSpec::items).
    pub fn pack(&self) -> Result<Files, Invalid> {
        let entry =
            Entry { name: "items".into(), size: self.size(), is_executable: false, modified: 0 };
        pack::compress(Tier::Large, true, |archive| {
            entry.append(archive, Some(&mut self.0.text.as_bytes()))
        })
    }
}

#[doc(hidden)]
impl Items {
    pub fn unpack(files: &Files) -> Result<Self, Invalid> {
        let (mut text, mut entries) = (String::new(), 0);
        let read = files.read_entries(Tier::Small, |_, content| {
            entries += 1;
            match content.filter(|_| entries == 1) {
                Some(content) => {
                    content.take(limits::LIST_BYTES as u64 + 1).read_to_string(&mut text).map(drop)
                }
                None => Err(io::Error::other("it is not one file")),
            }
        });
        read.map_err(|error| Invalid::new(format!("the job's list cannot be used: {error}")))?;
        Self::new(text.split_terminator('\n'))
    }

    /// The bytes of its text.
    pub fn size(&self) -> u64 {
        self.0.text.len() as u64
    }

    /// The bytes of its longest item.
    pub fn longest(&self) -> usize {
        self.0.longest
    }
}

impl std::fmt::Debug for Items {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Items").field("count", &self.0.count).finish_non_exhaustive()
    }
}
