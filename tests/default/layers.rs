//! The layered crates have no circle of imports between their top-level modules. Rust allows such circles,
//! so this reads the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const LAYERED: [&str; 4] = ["crates/allocator", "crates/cluster", "master", "agent"];

/// For each top-level module, the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for name in LAYERED {
        let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name).join("src");
        let imports = imports_of(&src);
        assert!(imports.values().flatten().count() > imports.len(), "{name}: {imports:?}");
        for (module, used) in &imports {
            // A name that the crate's root exports again would hide which module it is from.
            let hidden: Vec<_> = used.iter().filter(|used| !imports.contains_key(*used)).collect();
            assert!(hidden.is_empty(), "{name}: {module} must import {hidden:?} from its module");
        }
        assert_eq!(in_circles(imports), Imports::new(), "{name} has a circle among these");
    }
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    for back in ["use crate::a::A;", "use crate::{c::{C, D}, a};", "type A = super::a::A;"] {
        let src = tempfile::tempdir().unwrap();
        fs::create_dir(src.path().join("a")).unwrap();
        fs::write(src.path().join("a/inner.rs"), "use super::super::b::B;").unwrap();
        fs::write(src.path().join("b.rs"), back).unwrap();
        fs::write(src.path().join("c.rs"), "/// See [`crate::a`].").unwrap();
        let circle = in_circles(imports_of(src.path()));
        assert_eq!(circle.keys().collect::<Vec<_>>(), ["a", "b"], "{back}");
    }
}

/// Removes modules that import none of the others, until only circles and their users are left.
fn in_circles(mut imports: Imports) -> Imports {
    while let Some(lowest) =
        imports.iter().find(|(_, used)| used.iter().all(|used| !imports.contains_key(used)))
    {
        imports.remove(&lowest.0.clone());
    }
    imports
}

fn imports_of(src: &Path) -> Imports {
    let mut imports = Imports::new();
    for entry in walkdir::WalkDir::new(src) {
        let file = entry.unwrap().into_path();
        if file.extension().is_none_or(|end| end != "rs") || file == src.join("lib.rs") {
            continue;
        }
        let path = file.strip_prefix(src).unwrap().with_extension("");
        let path: Vec<_> = path.iter().map(|part| part.to_str().unwrap()).collect();
        let depth = path.iter().filter(|&&part| part != "mod").count();
        let text = fs::read_to_string(&file).unwrap();
        // Tests may use any layer.
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: String = code.lines().map(|line| line.split("//").next().unwrap()).collect();
        let used = imports.entry(path[0].to_owned()).or_default();
        if path.last() != Some(&"tests") {
            for root in ["crate::".to_owned(), "super::".repeat(depth)] {
                used.extend(code.split(&root).skip(1).flat_map(first_names));
            }
            used.remove(path[0]);
        }
    }
    imports
}

/// The first name of a path, or of each path in a list such as `{a::{B, C}, d}`.
fn first_names(path: &str) -> Vec<String> {
    let name = |text: &str| {
        let is_part = |letter: &char| letter.is_alphanumeric() || *letter == '_';
        text.trim_start().chars().take_while(is_part).collect::<String>()
    };
    let (mut names, mut depth) = (vec![name(path)], 0);
    for (at, letter) in path.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        match (depth, letter) {
            (0, _) => break,
            (1, '{' | ',') => names.push(name(&path[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}
