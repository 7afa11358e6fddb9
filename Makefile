# Each target first installs what it lacks; see scripts/setup.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

# Debian's cargo-web lands here, behind any older cargo on PATH.
ifneq ($(shell scripts/setup --has-rust || echo no),)
export PATH := /usr/bin:$(PATH)
endif

.PHONY: build demo dist split-kernel test test-full bench lint setup

build:
	@scripts/setup build
	cargo build --locked --release --bin elfsplit --bin partition

demo: build
	@scripts/setup guest
	@scripts/demo $(TARGET_DIR)/release/elfsplit

dist:
	@scripts/setup build
	@scripts/dist

split-kernel: build
	@scripts/setup guest kernel
	@$(TARGET_DIR)/release/elfsplit split-kernel

test: setup
	cargo test --locked --workspace --no-fail-fast

test-full: setup
	@scripts/setup kernel servers full
	cargo test --locked --workspace --no-fail-fast -- --include-ignored

bench: setup
	@scripts/setup kernel servers
	cargo bench --locked --workspace --no-fail-fast --bench '*'

lint:
	@scripts/setup build guest lint
	scripts/lint

setup:
	@scripts/setup build guest test
