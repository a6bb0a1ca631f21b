# Fuzz targets and Loom models (docs/fuzzing.md). `test-cargo` includes the quick form of both.

.PHONY: test-loom

test-loom: ## the shm ring, its wake-ups and the lock, under Loom
	$(CARGO) test --profile quick -p rudapl-loom
