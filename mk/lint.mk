# The formatter and the linter of each language in the tree.

.PHONY: lint lint-layers lint-rust lint-c lint-shell lint-python

SOURCES = $(wildcard $(shell git ls-files --cached --others --exclude-standard $1))
# The public headers are generated; they are checked as the C files include them.
C_FILES = $(filter-out $(HEADERS),$(call SOURCES,'*.c' '*.h'))
SHELL_FILES = $(shell awk 'FNR == 1 && /^\#!.*sh$$/ { print FILENAME } { nextfile }' $(call SOURCES))
PYTHON_TOOLS := $(CARGO_TARGET_DIR)/python-tools

lint: lint-layers lint-shell lint-python lint-c lint-rust ## every formatter and linter

lint-layers:
	scripts/check-layers

# In the tests' profile, so that the build scripts and macros are compiled once for both.
lint-rust:
	@$(NEED) gcc libc6-dev $(verbs.needs)
	$(CARGO) fmt --all --check
	$(CARGO) clippy --profile quick --workspace --all-targets --all-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --profile quick --no-deps -p rudapl-core -p rudapl-provider

# One file to a run: clang-tidy 14 misjudges va_list in every file after its first.
lint-c: $(MPI)/include/mpi.h
	@$(NEED) clang-format clang-tidy $(verbs.needs)
	clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P 2 -I {} \
		clang-tidy --quiet {} -- $(C_WARNINGS) -fno-caret-diagnostics \
		$(addprefix -isystem ,$(wildcard dat/*/include) $(MPI)/include)

lint-shell:
	@$(NEED) shellcheck
	shellcheck $(SHELL_FILES)

lint-python: $(PYTHON_TOOLS)/installed
	$(PYTHON_TOOLS)/bin/ruff format --check $(call SOURCES,'*.py')
	$(PYTHON_TOOLS)/bin/ruff check $(call SOURCES,'*.py')
	$(PYTHON_TOOLS)/bin/mypy --strict $(call SOURCES,'*.py')

$(PYTHON_TOOLS)/installed: scripts/linters.txt
	@$(NEED) python3 python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	@touch $@
