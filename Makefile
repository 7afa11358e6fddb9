# Each target first installs what it lacks; see scripts/setup.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

# Debian's cargo-web lands here, behind any older cargo on PATH.
ifneq ($(shell scripts/setup --has-rust || echo no),)
export PATH := /usr/bin:$(PATH)
endif

.PHONY: build demo test test-full bench lint setup

build:
	@scripts/setup build
	cargo build --locked --release --bin elfsplit --bin partition

demo: build
	@scripts/setup guest
	@scripts/demo $(TARGET_DIR)/release/elfsplit

test: setup
	cargo test --locked --workspace --no-fail-fast

test-full: setup
	cargo test --locked --workspace --no-fail-fast -- --include-ignored

bench: setup
	cargo bench --locked --workspace --no-fail-fast --bench '*'

lint:
	@scripts/setup build guest lint
	scripts/lint

setup:
	@scripts/setup build guest test
