use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::*;

fn listing(files: &Files) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let sandbox = folder.path().join("sandbox");
    files.check(Tier::Small).unwrap();
    fs::create_dir(&sandbox).unwrap();
    files.unpack(&sandbox, None).unwrap();
    let entries = walkdir::WalkDir::new(&sandbox)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap);
    let line = |entry: walkdir::DirEntry| {
        let mark = match entry.metadata().unwrap() {
            metadata if metadata.is_dir() => "/",
            metadata if metadata.permissions().mode() & 0o100 != 0 => "*",
            _ => "",
        };
        format!(
            "{}{mark} {}",
            entry.path().strip_prefix(&sandbox).unwrap().display(),
            fs::read_to_string(entry.path()).unwrap_or_default()
        )
    };
    entries.map(line).collect()
}

fn project() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir_all(path("lib/empty")).unwrap();
    fs::write(path("run é.sh"), "run").unwrap();
    fs::set_permissions(path("run é.sh"), fs::Permissions::from_mode(0o700)).unwrap();
    fs::write(path("lib/a"), "a").unwrap();
    symlink("a", path("lib/b")).unwrap();
    folder
}

#[test]
fn files_and_folders_go_under_their_last_names_and_always_pack_the_same() {
    let folder = project();
    let pack =
        |names: &[&str]| Files::pack(names.iter().map(|name| folder.path().join(name))).unwrap();
    let files = pack(&["run é.sh", "lib/", "lib/../lib"]);
    assert_eq!(listing(&files), ["lib/ ", "lib/a a", "lib/b a", "lib/empty/ ", "run é.sh* run"]);
    assert_eq!(files.id(), pack(&["lib/.."]).id());
    assert_eq!(listing(&pack(&["lib/b"])), ["b a"]);
}

#[test]
fn what_cannot_be_packed_is_named() {
    let folder = project();
    let path = |name: &str| folder.path().join(name);
    let refusal =
        |names: &[&str]| Files::pack(names.iter().map(|name| path(name))).unwrap_err().to_string();
    fs::write(path("a"), "").unwrap();
    assert!(refusal(&["a", "lib/a"]).contains("would both be \"a\""));
    assert!(refusal(&["missing"]).contains("No such file"));
    symlink("../a", path("lib/out")).unwrap();
    assert!(refusal(&["lib"]).contains("which is outside"));
    assert!(
        Files::pack([Path::new("/dev/zero")])
            .unwrap_err()
            .to_string()
            .contains("neither a plain file")
    );
    fs::File::create(path("sparse")).unwrap().set_len(1 << 40).unwrap();
    assert!(refusal(&["sparse"]).contains("over 256 MiB"));
}

#[test]
fn an_archive_that_could_reach_outside_is_refused_and_writes_nothing_there() {
    use EntryType::{Link, Regular, Symlink};
    let folder = tempfile::tempdir().unwrap();
    let absolute = folder.path().join("out").display().to_string();
    for (number, entries) in [
        &[("../out", Regular)][..],
        &[(absolute.as_str(), Regular)],
        &[("up", Symlink), ("up/out", Regular)],
        &[("out", Link)],
        &[("a", Regular), ("a/../../out", Regular)],
        &[("a", Regular), ("a", Regular)],
    ]
    .into_iter()
    .enumerate()
    {
        let mut archive = Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for &(name, kind) in entries {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_link_name("..").unwrap();
            header.set_size(0);
            header.set_mode(0o644);
            header.set_cksum();
            archive.append(&header, &[][..]).unwrap();
        }
        let files = Files::from_bytes(archive.into_inner().unwrap().finish().unwrap());
        let sandbox = folder.path().join(number.to_string());
        fs::create_dir(&sandbox).unwrap();
        assert!(
            files.check(Tier::Small).is_err() && files.unpack(&sandbox, None).is_err(),
            "{entries:?}"
        );
        assert!(!folder.path().join("out").exists());
    }
    assert!(Files::from_bytes(b"not an archive".into()).check(Tier::Small).is_err());
}

#[test]
fn what_git_ignores_is_named_or_left_out() {
    let folder = project();
    let path = |name: &str| folder.path().join(name);
    for name in [".git/HEAD", "lib/x.log", "lib/keep.log", "venv/bin/a"] {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), "12").unwrap();
    }
    fs::write(path(".gitignore"), "*.log\r\n/venv/\r\n").unwrap();
    fs::write(path("lib/.gitignore"), "!keep.log").unwrap();
    let find = |root: &str, excluded: &[&str], excludes_ignored| {
        let excluded = Vec::from_iter(excluded.iter().map(|it| it.to_string()));
        Packer::new(&excluded, excludes_ignored).unwrap().find([path(root)], Tier::Small).unwrap()
    };
    let mut all = find("lib/..", &[], false);
    all.ignored.sort();
    assert_eq!(
        (all.ignored, all.ignored_bytes),
        ([".git", "lib/x.log", "venv"].map(Into::into).into(), 6)
    );
    assert_eq!(find("lib", &[], false).ignored, [Path::new("lib/x.log")]);

    symlink("/nowhere", path("venv/python")).unwrap();
    symlink("/nowhere", path("dangling")).unwrap();
    let chosen = find("lib/..", &[".gitignore", "dangling", "*.sh", "./lib/[be]*"], true);
    assert_eq!(listing(&chosen.pack().unwrap()), ["lib/ ", "lib/a a", "lib/keep.log 12"]);
}

#[test]
fn a_list_gives_each_item_back_as_it_was() {
    let item = |index: u64| format!(" {index} 'é' \\{{}}\r");
    let list = Items::unpack(&Items::new((0..100).map(item)).unwrap().pack().unwrap()).unwrap();
    assert!((0..100).all(|index| list.get(index) == Some(&item(index))));
    assert_eq!((list.count(), list.get(100), list.get(u64::MAX)), (100, None, None));
    for wrong in [&[][..], &["a\0"], &["a\nb"], &[&"x".repeat(100_000)]] {
        assert!(Items::new(wrong).is_err());
    }
}
