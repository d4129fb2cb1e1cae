//! Which files of a folder git would not keep.

use std::path::Path;

use ignore::gitignore::Gitignore;

/// Follows a walk that visits each folder before what is in it.
#[derive(Debug)]
pub(crate) struct Ignored {
    /// The `.gitignore` of each folder above the present entry, outermost first.
    rules: Vec<Gitignore>,
    /// How many of them are of folders above the walk's root.
    above_root: usize,
    /// The depth of the ignored folder that the walk is in, if any.
    ignored_from: Option<usize>,
}

impl Ignored {
    /// `root` must be absolute. The rules of the folders above it count, up to the top of its repository.
    pub(crate) fn beneath(root: &Path) -> Self {
        let top = root.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        let mut rules = Vec::from_iter(root.ancestors().skip(1).take(top).map(rules_of));
        rules.reverse();
        Self { above_root: rules.len(), rules, ignored_from: None }
    }

    /// Whether the next entry of the walk is ignored. The root never is, since the user has named it.
    pub(crate) fn visit(&mut self, path: &Path, depth: usize, is_folder: bool) -> bool {
        if self.ignored_from.is_some_and(|from| depth > from) {
            return true;
        }
        self.rules.truncate(self.above_root + depth);
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(path, is_folder));
        let is_named = verdicts.find(|verdict| !verdict.is_none()).is_some_and(|it| it.is_ignore());
        let is_ignored = depth > 0 && (is_named || path.ends_with(".git"));
        self.ignored_from = is_ignored.then_some(depth);
        if is_folder {
            self.rules.push(rules_of(path));
        }
        is_ignored
    }
}

fn rules_of(folder: &Path) -> Gitignore {
    Gitignore::new(folder.join(".gitignore")).0
}
