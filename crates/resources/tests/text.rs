//! Resources as people type them.

use offerd_resources::{Inventory, Kind, MAX_AMOUNT, Resources};
use proptest::prelude::*;

const GIB: u64 = 1 << 30;

fn parse(text: &str) -> Resources {
    text.parse().unwrap()
}

#[test]
fn every_spelling_of_a_shape_means_the_same() {
    let clean = Resources::from_iter([(Kind::CPUS, 500), (Kind::MEM, 3 * GIB / 2)]);
    for text in [
        "cpus=0.5,mem=1536MiB",
        "mem=1.5 GiB , cpus = .5,",
        "CPUS=500m,Mem=1.5g",
        "cpus=0.500,mem=1.5Gi",
        "cpus:0.5;mem:1536",
        "cpus=500M,mem=1536m\r\n",
    ] {
        assert_eq!(parse(text), clean, "{text}");
    }
}

#[test]
fn only_a_suffix_ending_in_plain_b_is_decimal() {
    assert_eq!(parse("mem=2G").get(&Kind::MEM), 2 * GIB);
    assert_eq!(parse("mem=2GB").get(&Kind::MEM), 2_000_000_000);
    assert_eq!(parse("disk=7B").get(&Kind::DISK), 7);
}

#[test]
fn tenths_add_up_exactly() {
    assert_eq!(parse("cpus=0.3").count_of(&parse("cpus=0.1")), 3);
    assert_eq!(parse("mem=1GiB").count_of(&parse("mem=0.1GiB")), 10);
}

#[test]
fn a_mistake_is_quoted_with_what_to_write() {
    for (text, expected) in [
        ("mem=2GiG", "\"2GiG\" has an unknown unit: use B, KiB"),
        ("mem=2é", "\"2é\" has an unknown unit"),
        ("cpus=2G", "\"2G\" has an unknown unit: write 2, 0.5 or 500m"),
        ("cpus=-1", "\"-1\" is not an amount"),
        ("cpus=NaN", "\"NaN\" is not an amount"),
        ("cpus=1.2.3", "\"1.2.3\" is not an amount"),
        ("cpus=", "\"\" is not an amount"),
        ("cpus=0.0001", "is too fine"),
        ("cpus=1,5", "\"5\" is not NAME=AMOUNT"),
        ("cpu=1", "\"cpu\" is not a resource: write cpus"),
        ("cpus=1,CPUS=2", "is given twice"),
        ("mem=9999PiB", "is too large"),
        ("ports=80-90", "is not a number of ports"),
        ("a b=1", "is not a resource name"),
    ] {
        let message = text.parse::<Resources>().unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn an_inventory_lists_port_numbers() {
    let inventory: Inventory = "cpus:4;ports:[90-99, 80, 95-101];gpus:0".parse().unwrap();
    assert_eq!(inventory.ports.unwrap().ranges(), [80..=80, 90..=101]);
    assert!(inventory.scalars.names(&Kind::GPUS));
    assert!("ports=9-1".parse::<Inventory>().is_err());
    assert!("gpus=0.5".parse::<Inventory>().is_err());
}

#[test]
fn json_has_units_and_bytes() {
    let json = serde_json::to_string(&parse("gpus=1,cpus=0.25")).unwrap();
    assert_eq!(json, r#"{"cpus":0.25,"mem":0,"gpus":1}"#);
}

proptest! {
    #[test]
    fn the_text_form_reads_back_exactly(cpus in 0..=MAX_AMOUNT, mem in 0..=MAX_AMOUNT, shift in 0..60) {
        let resources = Resources::from_iter([(Kind::CPUS, cpus), (Kind::MEM, mem >> shift << shift)]);
        prop_assert_eq!(parse(&resources.to_string()), resources);
    }

    #[test]
    fn any_text_is_read_or_refused_on_one_line(text in "(cpus|mem|ports)[=:][-0-9.,;\\[\\]a-zé\n ]{0,50}") {
        for error in [text.parse::<Resources>().err(), text.parse::<Inventory>().err()] {
            prop_assert!(!error.is_some_and(|error| error.to_string().contains('\n')));
        }
    }
}
