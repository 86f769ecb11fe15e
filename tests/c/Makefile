# The C core, tested without Python. Each test_*.c is one program, and each fuzz_*.c one target.
#
#   make -C tests/c asan|tsan [ONLY=test_array]    run the programs under sanitizers
#   make -C tests/c aarch64                        cross-compile them and run under qemu-user
#   make -C tests/c fuzz [RUNS=200000] [ONLY=...]  run the fuzz targets with a fixed seed (clang)

ROOT := ../..
MODE ?= asan
OUT := $(ROOT)/build/c/$(MODE)
RUNS ?= 200000

asan_FLAGS := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
tsan_FLAGS := -O1 -fsanitize=thread
aarch64_FLAGS := -O3
fuzz_FLAGS := -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
aarch64_CC := aarch64-linux-gnu-gcc
fuzz_CC := clang
aarch64_RUN := qemu-aarch64 -L /usr/aarch64-linux-gnu
# GCC's TSan cannot map its shadow memory on kernels that randomise 32 address bits.
tsan_RUN := $(shell setarch -R true 2>/dev/null && echo setarch -R)

COMPILE := $(LAUNCHER) $(or $($(MODE)_CC),$(CC)) -std=c11 -g1 -pthread -Wall -Wextra $(WERROR) \
	$($(MODE)_FLAGS) -D_GNU_SOURCE -I$(ROOT)/csrc -I$(ROOT)/csrc/include -MMD
WRAP := -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc
SOURCES := $(wildcard $(foreach part,core copy cuda dispatch foreign,$(ROOT)/csrc/$(part)/*.c))
OBJECTS := $(SOURCES:$(ROOT)/csrc/%.c=$(OUT)/%.o)
PROGRAMS := $(or $(ONLY),$(basename $(wildcard $(if $(filter fuzz,$(MODE)),fuzz,test)_*.c)))

.PHONY: asan tsan aarch64 fuzz programs
.SECONDARY:

asan tsan aarch64 fuzz:
	@$(MAKE) --no-print-directory MODE=$@ programs

programs: $(PROGRAMS:%=run-%)

run-test_%: $(OUT)/test_%
	$($(MODE)_RUN) $<

run-fuzz_%: $(OUT)/fuzz_%
	$< -seed=1 -runs=$(RUNS) -verbosity=0 -artifact_prefix=$(OUT)/ $(FUZZ_ARGS)

$(OUT)/%.o: $(ROOT)/csrc/%.c
	@mkdir -p $(@D)
	@$(COMPILE) -c $< -o $@

$(OUT)/libndport.a: $(OBJECTS)
	@rm -f $@ && $(AR) rcs $@ $^

$(OUT)/test_%: test_%.c check.c $(OUT)/libndport.a
	@$(COMPILE) check.c $< $(OUT)/libndport.a $(WRAP) -lm -ldl -o $@

$(OUT)/fuzz_%: fuzz_%.c $(OUT)/libndport.a
	@$(COMPILE) -fsanitize=fuzzer $< $(OUT)/libndport.a -lm -ldl -o $@

-include $(wildcard $(OUT)/*.d $(OUT)/*/*.d)
-include $(wildcard *.mk)
