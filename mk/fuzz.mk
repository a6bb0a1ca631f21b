# Fuzz targets and Loom models (docs/fuzzing.md). `test-cargo` includes the quick form of both.

FUZZ_SECONDS := 600
FUZZ_TARGETS := $(basename $(notdir $(wildcard conformance/fuzz/fuzz_targets/*.rs)))
FUZZ_TOOLS := $(CARGO_TARGET_DIR)/cargo-fuzz
FUZZ_OUT = $(BUILD)/fuzz/$*

# RUSTC_BOOTSTRAP lets the stable toolchain use the AddressSanitizer that it ships with.
CARGO_FUZZ = PATH=$(abspath $(FUZZ_TOOLS))/bin:$$PATH RUSTC_BOOTSTRAP=1 CARGO_PROFILE_RELEASE_LTO=off $(CARGO) fuzz
FUZZ_BUILD = --fuzz-dir conformance/fuzz --target-dir $(CARGO_TARGET_DIR)/fuzz --features libfuzzer --codegen-units 16

.PHONY: fuzz $(addprefix fuzz-,$(FUZZ_TARGETS)) test-fuzz test-loom

$(FUZZ_TOOLS)/bin/cargo-fuzz:
	$(CARGO) install --debug --locked --root $(FUZZ_TOOLS) cargo-fuzz@0.13.2

fuzz: $(addprefix fuzz-,$(FUZZ_TARGETS)) ## each fuzz target for FUZZ_SECONDS; fuzz-NAME runs one

# Random bytes are sensible choices for most targets, so a new corpus starts with some.
$(addprefix fuzz-,$(FUZZ_TARGETS)): fuzz-%: $(FUZZ_TOOLS)/bin/cargo-fuzz
	@$(NEED) g++ llvm
	@test -d $(FUZZ_OUT)/corpus || { mkdir -p $(FUZZ_OUT)/corpus && \
		head -c 64K /dev/urandom | split -b 512 - $(FUZZ_OUT)/corpus/random-; }
	$(CARGO_FUZZ) run $(FUZZ_BUILD) $* $(or $(INPUT),$(FUZZ_OUT)/corpus) -- \
		-max_total_time=$(FUZZ_SECONDS) -max_len=2048 -len_control=0 -print_funcs=0 -timeout=60 \
		-print_final_stats=1 -artifact_prefix=$(FUZZ_OUT)/ $(addprefix -dict=,$(wildcard conformance/fuzz/dictionaries/$*))

test-fuzz: ## each fuzz target on seeded random input, without cargo-fuzz
	$(CARGO) test --profile quick -p rudapl-fuzz

test-loom: ## the shm ring, its wake-ups and the lock, under Loom
	$(CARGO) test --profile quick -p rudapl-loom
