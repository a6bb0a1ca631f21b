# Faults, integrity and scale on the soft provider; docs/reliability.md says what each scenario shows.

SEED := 1

.PHONY: soak test-soak

$(BUILD)/tests/dat-soak: $(wildcard conformance/soak/*.[ch]) | $(BUILD)/lib/libdat2.so headers
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(C_WARNINGS) -pthread -I $(BUILD)/include -o $@ $(filter %.c,$^) -L $(BUILD)/lib -ldat2

test-soak: all $(BUILD)/tests/dat-soak ## the short form of soak
	conformance/soak/run $(BUILD) quick $(SEED)

soak: all $(BUILD)/tests/dat-soak ## killed peers, ten million checked transfers, leaks and scale
	conformance/soak/run $(BUILD) long $(SEED)
