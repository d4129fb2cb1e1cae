use std::fs;
use std::os::unix::fs::symlink;

use super::*;

fn sandbox(files: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    folder
}

fn select(sandbox: &Path, patterns: &[&str]) -> io::Result<Selection> {
    Selection::matching(
        sandbox,
        &Patterns::new(&Vec::from_iter(patterns.iter().map(|it| it.to_string()))).unwrap(),
    )
}

fn packed(selection: &Selection) -> Vec<u8> {
    let mut result = Vec::new();
    selection.pack(&mut result).unwrap();
    assert!(result.len() as u64 <= selection.most_bytes());
    result
}

fn unpacked(result: &[u8]) -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir().unwrap();
    unpack(result, folder.path(), "".as_ref(), None).map(|_| folder)
}

fn names(selection: &Selection) -> String {
    let folder = unpacked(&packed(selection)).unwrap();
    let files = walkdir::WalkDir::new(&folder).sort_by_file_name().into_iter().flatten();
    let files = files.filter(|entry| entry.file_type().is_file());
    Vec::from_iter(files.map(|it| it.path().strip_prefix(&folder).unwrap().display().to_string()))
        .join(" ")
}

#[test]
fn a_star_stays_within_a_folder_and_a_folder_brings_all_that_is_in_it() {
    let folder = sandbox(&["a.csv", "b.txt", "out/c.csv", "out/deep/d.csv", "outer/e"]);
    for (patterns, chosen) in [
        (&["*.csv"][..], "a.csv"),
        (&["**/*.csv"], "a.csv out/c.csv out/deep/d.csv"),
        (&["out/**"], "out/c.csv out/deep/d.csv"),
        (&["./out/", "out/c.csv"], "out/c.csv out/deep/d.csv"),
        (&["o*/*/d.csv", "{a,b}.*"], "a.csv b.txt out/deep/d.csv"),
        (&["."], "a.csv b.txt out/c.csv out/deep/d.csv outer/e"),
    ] {
        assert_eq!(names(&select(folder.path(), patterns).unwrap()), chosen, "{patterns:?}");
    }
    assert_eq!(select(folder.path(), &["*.png", "*.csv"]).unwrap().unmatched, ["*.png"]);
    assert!(
        select(folder.path(), &["best.pkl"])
            .unwrap_err()
            .to_string()
            .contains("made no \"best.pkl\"")
    );
}

#[test]
fn no_link_leads_out_of_the_sandbox() {
    let (folder, outside) = (sandbox(&["out/a"]), sandbox(&["secret"]));
    let path = |name| folder.path().join(name);
    symlink("a", path("out/latest")).unwrap();
    symlink(outside.path().join("secret"), path("out/file")).unwrap();
    symlink(outside.path(), path("away")).unwrap();
    symlink(
        Path::new("../..").join(outside.path().file_name().unwrap()).join("secret"),
        path("out/up"),
    )
    .unwrap();
    let selection = select(folder.path(), &["**"]).unwrap();
    assert_eq!((names(&selection).as_str(), selection.left_out.len()), ("out/a out/latest", 3));
    assert!(
        select(folder.path(), &["out/file"]).is_err()
            && select(folder.path(), &["away/secret"]).is_err()
    );
    assert!(Selection::all_in(folder.path(), "away".as_ref()).is_err());
    assert!(Selection::one(folder.path(), "out/up".as_ref()).is_err());

    // The link takes the file's place after the file was chosen.
    let selection = select(folder.path(), &["out/a"]).unwrap();
    fs::rename(path("out/file"), path("out/a")).unwrap();
    assert!(selection.pack(io::sink()).is_err());
}

#[test]
fn what_was_unpacked_packs_to_the_same_hash() {
    let long = format!("{}/é {}", "a".repeat(200), "b".repeat(90));
    let folder = sandbox(&["a-b", "a/b", "a.b/c", &long]);
    let result = packed(&select(folder.path(), &["*"]).unwrap());
    let copy = unpacked(&result).unwrap();
    assert_eq!(packed(&Selection::all_in(copy.path(), "".as_ref()).unwrap()), result);
}

#[test]
fn damage_to_any_byte_is_found_as_the_result_passes_and_as_it_is_unpacked() {
    let result = packed(&select(sandbox(&["a"]).path(), &["a"]).unwrap());
    let passes = |result: &[u8], piece| {
        let mut verifier = Verifier::default();
        result.chunks(piece).for_each(|piece| verifier.add(piece));
        verifier.finish().is_ok()
    };
    assert!([1, 31, 33, 2000, 9999].into_iter().all(|piece| passes(&result, piece)));
    for at in (0..result.len()).step_by(16) {
        let mut damaged = result.clone();
        damaged[at] ^= 1;
        assert_eq!(unpacked(&damaged).unwrap_err().kind(), io::ErrorKind::InvalidData, "{at}");
        assert!(!passes(&damaged, 100) && !passes(&result[..at], 100));
    }
}

#[test]
fn a_link_at_the_destination_is_replaced_and_not_followed() {
    let (from, to, outside) = (sandbox(&["out/a", "b"]), sandbox(&["mine"]), sandbox(&["b"]));
    symlink(outside.path(), to.path().join("out")).unwrap();
    symlink(outside.path().join("b"), to.path().join("b")).unwrap();
    fs::write(from.path().join("b"), "new").unwrap();
    move_into(from.path(), to.path()).unwrap();
    assert_eq!(names(&Selection::all_in(to.path(), "".as_ref()).unwrap()), "b mine out/a");
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read(outside.path().join("b")).unwrap(), b"b");
}
