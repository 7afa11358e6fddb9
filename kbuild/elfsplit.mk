# SPDX-License-Identifier: MIT OR Apache-2.0
#
# Splits the external modules that Kbuild builds. In their top Kbuild file or Makefile, write
#
#	include $(shell elfsplit kbuild)/elfsplit.mk
#
# NAME.ko is then split and verified, NAME.ko.orig is what Kbuild linked, and NAME.ko.json is the
# report. Set these before or after that line, or on make's command line:
#
#	ELFSPLIT_MODULES	the modules to split; all by default
#	ELFSPLIT_HARDEN		any of stack-check, stack-clear and fptr; all by default
#	ELFSPLIT_FLAGS		more options for `elfsplit split`
#	ELFSPLIT_FLAGS_NAME	the same, for NAME.ko alone
#	ELFSPLIT_SIGN_KEY, ELFSPLIT_SIGN_CERT, ELFSPLIT_SIGN_HASH
#	ELFSPLIT		the command that runs elfsplit
#	ELFSPLIT_CARGO_FLAGS	for `cargo run`, when this file is in a checkout; --release by default
#
# Splitting comes last, after objtool, modpost and BTF, and so belongs in Makefile.modfinal. That
# reads no Kbuild file, but it does read the saved command of each NAME.mod.o. So Makefile.modpost,
# which runs just before, writes the settings to a file and names it in such a saved command.

elfsplit-fragment := $(realpath $(lastword $(MAKEFILE_LIST)))
elfsplit-stage := $(notdir $(firstword $(MAKEFILE_LIST)))
elfsplit-settings = $(KBUILD_EXTMOD)/.tmp_elfsplit.mk

elfsplit-quote = '$(call escsq,$1)'
elfsplit-saved = $(dir $1).$(notdir $1).cmd

# Makes Makefile.modfinal read the settings. It reads only the saved commands of files that exist,
# and rebuilds a file that has no command saved.
elfsplit-attach = \
	test -e $1 || { : >$(elfsplit-saved); : >$1; }; \
	grep -qsF $(elfsplit-settings) $(elfsplit-saved) || \
		echo '-include $(elfsplit-settings)' >>$(elfsplit-saved)
elfsplit-first = $(addsuffix .mod.o,$(basename $(firstword $(shell cat $(MODORDER)))))
elfsplit-attach-first = $(foreach file,$(elfsplit-first),$(call elfsplit-attach,$(file)))

ifeq ($(elfsplit-stage),Makefile.build)

ifeq ($(KBUILD_EXTMOD),)
$(error elfsplit.mk is for external modules, built with M=)
else ifneq ($(abspath $(obj)),$(abspath $(KBUILD_EXTMOD)))
$(error include elfsplit.mk in the Kbuild file of $(KBUILD_EXTMOD), not of $(obj))
endif

else ifeq ($(elfsplit-stage),Makefile.modpost)

elfsplit-assignment = \
	$(call elfsplit-quote,$1 := $(subst $(pound),$$(pound),$(subst $$,$$$$,$($1))))
elfsplit-declared = $(obj-m)

PHONY += elfsplit-hand-over
__modpost: elfsplit-hand-over
elfsplit-hand-over: $(KBUILD_EXTMOD)/Module.symvers
	@printf '%s\n' $(foreach name,$(filter ELFSPLIT%,$(.VARIABLES)) elfsplit-declared, \
		$(call elfsplit-assignment,$(name))) 'include $(elfsplit-fragment)' >$(elfsplit-settings)
	@$(elfsplit-attach-first)

else ifeq ($(elfsplit-stage),Makefile.modfinal)

# The settings hold for one build, so that they end with the line that includes this file.
$(shell rm -f $(elfsplit-settings))

elfsplit-name = $(subst -,_,$(basename $(notdir $1)))
elfsplit-all := $(addsuffix .ko,$(basename $(modules)))
ifeq ($(origin ELFSPLIT_MODULES),undefined)
elfsplit-chosen := $(elfsplit-all)
else
elfsplit-wanted := $(call elfsplit-name,$(subst $(comma), ,$(ELFSPLIT_MODULES)))
elfsplit-chosen := $(strip $(foreach module,$(elfsplit-all), \
	$(if $(filter $(elfsplit-wanted),$(call elfsplit-name,$(module))),$(module))))
elfsplit-unknown := \
	$(filter-out $(call elfsplit-name,$(elfsplit-all) $(elfsplit-declared)),$(elfsplit-wanted))
$(if $(elfsplit-unknown),$(error ELFSPLIT_MODULES: no module is called $(elfsplit-unknown)))
endif

# A module is linked again when it is no longer chosen, or when its original is gone.
elfsplit-kept := $(basename $(wildcard $(elfsplit-all:=.orig)))
$(shell rm -f $(foreach module,$(filter-out $(elfsplit-chosen),$(elfsplit-kept)) \
	$(filter-out $(elfsplit-kept),$(elfsplit-chosen)),$(module) $(module).orig $(module).json))

ifneq ($(elfsplit-chosen),)

elfsplit-checkout := $(abspath $(dir $(elfsplit-fragment))..)
ifneq ($(wildcard $(elfsplit-checkout)/crates/elfsplit/Cargo.toml),)
ELFSPLIT_CARGO_FLAGS ?= --release
ELFSPLIT ?= cd $(elfsplit-checkout) && cargo run --quiet --bin elfsplit $(ELFSPLIT_CARGO_FLAGS) --
endif
ELFSPLIT ?= elfsplit

# Asked once, which also brings a checkout up to date. Kbuild's tools are not meant for cargo.
elfsplit-program := $(shell \
	unset AR CC CPP CROSS_COMPILE LD MAKEFLAGS MFLAGS RUSTC RUSTC_BOOTSTRAP RUSTDOC; \
	$(ELFSPLIT) kbuild --program)
$(if $(elfsplit-program),,$(error cannot run `$(ELFSPLIT)`; install elfsplit, or set ELFSPLIT))
elfsplit-program := $(call elfsplit-quote,$(elfsplit-program))

# make runs in the kernel's folder, but a relative path is meant from the module's.
elfsplit-path = $(if $1,$(call elfsplit-quote,$(if $(filter /% pkcs11:%,$1),,$(KBUILD_EXTMOD)/)$1))
elfsplit-key := $(call elfsplit-path,$(strip $(ELFSPLIT_SIGN_KEY)))
elfsplit-cert := $(call elfsplit-path,$(strip $(ELFSPLIT_SIGN_CERT)))
elfsplit-harden := $(subst $(space),$(comma),$(strip $(subst $(comma), ,$(ELFSPLIT_HARDEN))))
elfsplit-options := --kernel $(objtree) $(addprefix --harden ,$(elfsplit-harden)) \
	$(if $(elfsplit-key),--sign-key $(elfsplit-key)) \
	$(if $(elfsplit-cert),--sign-cert $(elfsplit-cert)) \
	$(addprefix --sign-hash ,$(ELFSPLIT_SIGN_HASH)) $(ELFSPLIT_FLAGS)

# Part of the command, and no prerequisite: a package may bring a file that is older than the last.
elfsplit-stamp := $(shell stat -L -c %s:%.9Y $(elfsplit-program) $(elfsplit-fragment) \
	$(elfsplit-key) $(elfsplit-cert) 2>/dev/null)

# Each link overwrites the module's saved command, and so the mark that its result was set aside.
$(elfsplit-chosen:=.orig): %.orig: % FORCE
	@grep -qs '^elfsplit-set-aside' $(call elfsplit-saved,$*) || \
		{ mv $* $@ && touch $@ && echo 'elfsplit-set-aside :=' >>$(call elfsplit-saved,$*); }

# A failure leaves no module, rather than one that is not split or not verified.
quiet_cmd_elfsplit = SPLIT   $*
      cmd_elfsplit = : $(elfsplit-stamp); rm -f $*; \
	$(elfsplit-program) split $< -o $* --report $@ $(elfsplit-options) \
		$(ELFSPLIT_FLAGS_$(basename $(notdir $*))) $(if $(filter silent_,$(quiet)),>/dev/null); \
	findings=$$($(elfsplit-program) verify $* --original $<) || \
		{ echo "$$findings" >&2; rm -f $*; exit 1; }

$(elfsplit-chosen:=.json): %.json: %.orig FORCE
	$(call if_changed,elfsplit)

-include $(foreach report,$(wildcard $(elfsplit-chosen:=.json)),$(call elfsplit-saved,$(report)))

endif

# Compiling NAME.mod.o overwrote its saved command. Mending that now leaves the next make no work.
PHONY += elfsplit-done
__modfinal: elfsplit-done
elfsplit-done: $(elfsplit-all) $(elfsplit-chosen:=.json)
	@$(elfsplit-attach-first)

endif
