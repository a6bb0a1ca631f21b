# The conformance suite's snapshots. mk/test.mk runs the suite itself on each link.

SNAPSHOTS = LD_LIBRARY_PATH=$(abspath $(BUILD))/lib \
	$(CARGO) test --profile quick -p dat-conformance --test snapshots -- --ignored

.PHONY: test-snapshots test-snapshots-update

test-suite: test-snapshots

test-snapshots: all ## the state tables and event traces, made on shm, equal their snapshots
	$(SNAPSHOTS)

test-snapshots-update: all ## record them again; read the diff before you commit it
	INSTA_UPDATE=always $(SNAPSHOTS)
