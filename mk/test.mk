# The tests. conformance/run.py explains the jobs; docs/testing.md has the whole picture.

# DEVICE=NETDEV runs the verbs jobs on that RDMA interface instead of in the guest.
DEVICE :=
RUN = conformance/run.py --build $(BUILD) $(if $(DEVICE),--device $(DEVICE)) $(RUN_FLAGS)
LINKS := shm tcp verbs

comma := ,
# $(call on,SETUPS,A+B) gives the jobs that run A and B on each of the set-ups.
on = $(addsuffix :$(subst +,$(comma),$2),$1)

STOCK := core+limits+functional+srq+atomics+ud
# siw has no immediate data, which dtest-stream needs. On siw, dtestcm hangs or crashes OpenFabrics DAPL.
ON_SIW := core+-dtest-stream+-dtestcm-100+-dtestcm-wait
SWAPPED := shm-under-debian tcp-under-debian verbs-under-debian reference-under-rudapl
MIXED := verbs-to-reference reference-to-verbs
SIW := tcp-to-siw siw-to-tcp verbs-on-siw
SUITE_LINKS = $(LINKS) $(if $(filter tcp,$(LINKS)),veth)

SAMPLE_JOBS := $(call on,shm,$(STOCK)+suite+traced-dtest-4k+traced-dtest-poll) \
	$(call on,tcp,dtest-1m+dapltest-validate+dtestcm-100+srq-8+atomics+ud-dtestx+suite) \
	$(call on,verbs,core+limits+srq-8+atomics+ud-dtestx+extensions+suite-srq+promises) \
	$(call on,veth $(SWAPPED),dtest-4k) \
	$(call on,$(MIXED),dtest-4k+dtest-stream) \
	$(call on,socket-to-scm scm-to-socket rdma-core-28,dtest-4k) socket:ud-dtestx mlx4:dtestcm-100 \
	verbs:habits,cm-symbols,cm-scm-line,cm-no-librdmacm,cm-lid,cm-strangers,cm-few-ports \
	verbs:device-polled,device-large-srq

TEST_PIECES := test-cargo test-shm test-tcp test-veth test-verbs test-registries test-mixed test-siw \
	test-srq test-suite test-soak test-cli test-cli-verbs test-examples test-crate test-apps \
	test-socket test-drivers test-old-verbs test-dist

.PHONY: rig test test-full test-sample test-reference test-harness $(TEST_PIECES)

rig: all
	@$(NEED) dapl2-utils libdapl2 iproute2 python3

# One after another even under -j: they would take each other's cores.
test: ## cargo's tests, and a sample of the rest in one boot of the guest
	@$(MAKE) --no-print-directory -j1 PROFILE=$(PROFILE) test-cargo test-harness test-cli \
		test-examples test-soak test-sample

test-full: ## all tests but test-reference and test-valgrind, on the release build
	@$(MAKE) --no-print-directory -j1 -k PROFILE=$(PROFILE) test-harness $(TEST_PIECES) test-bench

# What cargo's tests need from Debian. Other files in mk/ may add to it.
CARGO_TEST_NEEDS += libdapl-dev dapl2-utils iproute2 nftables pkg-config

test-cargo: all ## the crates' own tests
	@$(NEED) $(CARGO_TEST_NEEDS)
	$(CARGO) test --profile quick --workspace $(if $(filter yes,$(VERBS)),,--exclude rudapl-verbs)

test-harness: ## the harness fails what it should
	@$(NEED) python3
	cd conformance && python3 -m unittest -q harness.tests

test-sample: rig
	$(RUN) $(SAMPLE_JOBS)

test-shm test-tcp test-veth test-verbs: test-%: rig ## every stock program on that link
	$(RUN) $(call on,$*,$(STOCK))

test-registries: rig ## our providers under Debian's registry, and Debian's under ours
	$(RUN) $(call on,$(SWAPPED),core) $(call on,verbs reference-under-rudapl,traced)

test-mixed: rig ## OpenFabrics DAPL at one end and our verbs provider at the other
	$(RUN) $(call on,$(MIXED),core)

test-siw: rig ## our TCP link and verbs provider against Linux's iWARP driver
	$(RUN) $(call on,$(SIW),$(ON_SIW)) verbs-on-siw:suite

test-srq: rig ## dtestsrq's cases, 20 times in a row
	$(RUN) --repeat 20 $(call on,$(LINKS),srq)

test-suite: rig ## dat-conformance on every link
	$(RUN) $(call on,$(SUITE_LINKS),suite)

test-reference: ## the cases that OpenFabrics DAPL passes, on OpenFabrics DAPL
	@$(NEED) dapl2-utils libdapl2 iproute2 python3
	$(RUN) $(call on,reference,core+limits+atomics) $(call on,reference-on-siw,$(ON_SIW))
