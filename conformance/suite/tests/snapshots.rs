//! Keeps the tables and traces as `insta` snapshots, made by running the provider through the C ABI.

use std::process::Command;

#[test]
#[ignore = "needs the built libraries on LD_LIBRARY_PATH; `make test-snapshots` runs it"]
fn traces_match_their_snapshots() {
    let ia = std::env::var("DAT_CONFORMANCE_IA").unwrap_or("rudapl-shm".into());
    for name in [
        "ep_calls",
        "ep_events",
        "evd_calls",
        "cno_calls",
        "devices",
        "connect",
        "reject",
        "timeout",
        "graceful_disconnect",
        "abrupt_disconnect",
        "broken",
        "target_completion",
        "rma_counters",
        "multi_receive",
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_dat-conformance"))
            .args([&ia, "--trace", name])
            .output()
            .unwrap();
        let trace = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{name} on {ia}: {trace}");
        insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!(name, trace) });
    }
}
