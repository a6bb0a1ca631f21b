# Fuzzing. With cargo-fuzz, `cargo fuzz run --fuzz-dir conformance/fuzz NAME` does the same.

FUZZ_SECONDS ?= 600
FUZZ_TARGETS := $(basename $(notdir $(wildcard conformance/fuzz/fuzz_targets/*.rs)))
FUZZ_FLAGS := --cfg fuzzing -Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,\
	level=4 inline-8bit-counters pc-table trace-compares)

.PHONY: fuzz $(addprefix fuzz-,$(FUZZ_TARGETS))

fuzz: $(addprefix fuzz-,$(FUZZ_TARGETS)) ## each fuzz target, for FUZZ_SECONDS

# Naming the target keeps the flags away from build scripts.
$(addprefix fuzz-,$(FUZZ_TARGETS)): fuzz-%:
	@$(NEED) g++
	@mkdir -p conformance/fuzz/corpus/$* conformance/fuzz/artifacts/$*
	cd conformance/fuzz && RUSTFLAGS='$(FUZZ_FLAGS)' $(CARGO) run --release --bin $* \
		--target "$$(rustc --print host-tuple)" -- \
		-max_total_time=$(FUZZ_SECONDS) -artifact_prefix=artifacts/$*/ corpus/$*
