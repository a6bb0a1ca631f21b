# Faults, integrity and scale; docs/reliability.md says what each scenario shows.

SEED := 1
SOAK_PROGRAMS := $(addprefix $(BUILD)/tests/,dat-soak dat-reload libsoak.so)
SOAK_SOURCES := $(wildcard conformance/soak/*.[ch])
SOAK_CC = $(CC) $(CFLAGS) $(C_WARNINGS) -pthread -I $(BUILD)/include -o $@ $(filter %.c,$^)

# $(call soak-verbs,FORM): on DEVICE, or in the guest, where the device can also be removed.
soak-verbs = $(if $(DEVICE),RUDAPL_IFACE=$(DEVICE) conformance/soak/run $(BUILD) $1 $(SEED) verbs, \
	RUDAPL_IFACE=d0 GUEST_TIMEOUT=14400 conformance/guest/run sh -ec \
	'conformance/soak/run $(BUILD) $1 $(SEED) verbs; providers/verbs/tests/run $(BUILD) $2')

.PHONY: soak soak-soft soak-verbs test-soak test-soak-soft test-soak-verbs test-soak-valgrind test-valgrind

$(BUILD)/tests/dat-soak: $(SOAK_SOURCES) | $(BUILD)/lib/libdat2.so headers
	@mkdir -p $(@D)
	$(SOAK_CC) -L $(BUILD)/lib -ldat2

$(BUILD)/tests/libsoak.so: $(SOAK_SOURCES) | $(BUILD)/lib/libdat2.so headers
	@mkdir -p $(@D)
	$(SOAK_CC) -shared -fPIC -L $(BUILD)/lib -ldat2

$(BUILD)/tests/dat-reload: conformance/soak/reload/main.c $(wildcard conformance/soak/census.[ch])
	@mkdir -p $(@D)
	$(SOAK_CC) -ldl

# The first two judge no speed, so they share the cores. The guest needs both; see docs/testing.md.
test-soak: ## the short form of soak
	@$(NEED) libdapl2 valgrind
	@$(MAKE) --no-print-directory -j2 -O PROFILE=$(PROFILE) test-soak-soft test-soak-valgrind
	@$(if $(filter verbs,$(PARTS)),$(MAKE) --no-print-directory PROFILE=$(PROFILE) test-soak-verbs)

test-soak-soft: all $(SOAK_PROGRAMS)
	@$(NEED) libdapl2
	conformance/soak/run $(BUILD) quick $(SEED) shm,tcp

test-soak-verbs: all $(SOAK_PROGRAMS) $(BUILD)/tests/verbs-device
	$(call soak-verbs,quick,deep-srq locked removal)

test-soak-valgrind: all $(SOAK_PROGRAMS)
	@$(NEED) valgrind
	conformance/soak/valgrind $(BUILD) quick

test-valgrind: all $(SOAK_PROGRAMS) $(EXAMPLES) ## the C tests and examples under Valgrind
	@$(NEED) valgrind
	conformance/soak/valgrind $(BUILD) long

soak: soak-soft $(if $(filter verbs,$(PARTS)),soak-verbs) test-valgrind ## killed peers, ten million checked transfers, leaks and scale

soak-soft: all $(SOAK_PROGRAMS) ## only on shared memory and TCP
	@$(NEED) libdapl2
	conformance/soak/run $(BUILD) long $(SEED) shm,tcp

soak-verbs: all $(SOAK_PROGRAMS) $(BUILD)/tests/verbs-device ## only on verbs
	$(call soak-verbs,long)
