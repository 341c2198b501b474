//! The crate's modules form layers, and its files have no dependency cycles.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The top-level modules. Each may refer only to itself and to those before it.
const LAYERS: &[&str] = &[
    "util",
    "data",
    "params",
    "equations",
    "sampling",
    "model",
    "traversal",
    "criterion",
    "splitter",
    "builder",
    "predict",
    "train",
    "tasks",
    "policy",
    "explain",
    "schema",
    "ensemble",
    "pipeline",
    "format",
];

fn get_source_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn list_entries(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn list_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        list_entries(path).iter().flat_map(|entry| list_files(entry)).collect()
    } else {
        vec![path.to_owned()]
    }
}

/// A layer is a directory or a single file.
fn list_layer_files(layer: &str) -> Vec<PathBuf> {
    let directory = get_source_directory().join(layer);
    list_files(&if directory.is_dir() { directory } else { directory.with_extension("rs") })
}

fn get_module_name(path: &Path) -> String {
    path.file_stem().unwrap().to_str().unwrap().to_owned()
}

/// Returns the path segment after each occurrence of `prefix` in the code of `file`. A brace gives
/// an empty segment. Comments are ignored, because documentation may link to any layer.
fn find_references(file: &Path, prefix: &str) -> BTreeSet<String> {
    let source = std::fs::read_to_string(file).unwrap();
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let get_segment =
        |text: &str| text.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    lines.flat_map(|line| line.split(prefix).skip(1)).map(get_segment).collect()
}

#[test]
fn every_top_level_module_is_a_layer() {
    let modules: BTreeSet<_> =
        list_entries(&get_source_directory()).iter().map(|path| get_module_name(path)).collect();
    let expected = LAYERS.iter().chain(&["lib"]).map(ToString::to_string).collect();
    assert_eq!(modules, expected);
}

#[test]
fn modules_refer_only_to_earlier_layers() {
    for (index, layer) in LAYERS.iter().enumerate() {
        for file in list_layer_files(layer) {
            for reference in find_references(&file, "crate::") {
                assert!(
                    LAYERS[..=index].contains(&reference.as_str()),
                    "{} refers to crate::{reference}, which is a later layer or a root re-export",
                    file.display()
                );
            }
        }
    }
}

#[test]
fn sibling_files_have_no_cycles() {
    for layer in LAYERS {
        let files = list_layer_files(layer);
        let mut dependencies: BTreeMap<_, _> = files
            .iter()
            .map(|file| (get_module_name(file), find_references(file, "super::")))
            .collect();
        // Remove files that depend on no remaining sibling, until only cycles are left.
        while let Some(name) = (dependencies.iter())
            .find(|(_, references)| !references.iter().any(|name| dependencies.contains_key(name)))
            .map(|(name, _)| name.clone())
        {
            dependencies.remove(&name);
        }
        assert!(dependencies.is_empty(), "{layer} has a cycle among {:?}", dependencies.keys());
    }
}
