# The TCP link's tests (docs/tcp.md).

# tshark judges a capture of the link's traffic, and nft cuts a link.
CARGO_TEST_NEEDS += tshark nftables iproute2

.PHONY: test-iwarp
test-iwarp: ## the TCP link against a scripted peer, tshark and a cut link
	@$(NEED) tshark nftables iproute2
	$(CARGO) test --profile quick -p rudapl-soft --lib iwarp
	$(CARGO) test --profile quick -p rudapl-soft --test iwarp
