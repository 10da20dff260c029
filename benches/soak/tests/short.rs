//! The short form of the soak.

#[test]
fn every_turn_ends_and_nothing_is_lost_under_faults() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/soak");
    let mut soak = std::process::Command::new(script);
    assert!(soak.args(["--short", env!("CARGO_BIN_EXE_bench-soak")]).status().unwrap().success());
}
