TEST_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
MODEL ?= $(TEST_MODEL)
BUF ?= go tool -modfile=../tools/go.mod buf

.PHONY: build run bench test test-race test-sdks test-real test-tools test-clients test-clients-scripted test-llama test-eval test-pool test-ui test-python test-connectors test-sglang test-vllm bench-connectors bench-sglang-agents race soak test-cuda test-cuda-compiled test-cuda-emulated test-cuda-servers test-cudnn gpu-bundle lint generate check-generated

build:
	go build -o bin/terrace ./cmd/terrace

# ARGS takes more flags, such as ARGS='--port 9000'.
run: build
	exec bin/terrace serve --model '$(MODEL)' $(ARGS)

bench: build
	bin/terrace bench engine --model '$(MODEL)' $(ARGS)

# Compiling is half of a first run. Tests need no debug information, and make lint does the vetting.
# Terrace's C sets its own -O2, so -O0 reaches only bindings and a compressor that Pebble links in.
test: export GOFLAGS += -vet=off -gcflags=all=-dwarf=false
test: export CGO_CFLAGS ?= -O0
test: export GOGC ?= 400

# How many packages are tested at once. One more than the cores keeps them busy while a test waits.
TEST_JOBS ?= $(shell expr $$(nproc) + 1)

# Results are not cached, since Go cannot see that test/e2e builds and runs the binary.
test:
	go test -count 1 -timeout 20m -p $(TEST_JOBS) ./... $(ARGS)

# The same tests under the race detector, as CI runs them. They are slow enough without an extra job.
test-race:
	GOFLAGS="$$GOFLAGS -race" GORACE=atexit_sleep_ms=0 $(MAKE) test TEST_JOBS=$$(nproc)

# The official OpenAI and Anthropic SDKs take minutes to optimise and instrument.
QUICKLY := -N -l -dwarf=false -race=false
test-sdks test-tools lint: export GOFLAGS += '-gcflags=github.com/openai/...=$(QUICKLY)' '-gcflags=github.com/anthropics/...=$(QUICKLY)'

test-sdks:
	go test -C test/sdktest -count 1 . $(ARGS)

# Downloads the model, 270 MB.
test-real:
	TERRACE_TEST_MODEL=$(TEST_MODEL) go test -p 1 -count 1 -timeout 30m -v -run '^TestReal' \
		./internal/prompt/tokenizer ./internal/prompt/chat ./internal/engine/cpu ./test/e2e

# Downloads SmolLM3-3B and a Granite, 9 GB, and needs 8 GB of memory.
test-tools: build
	TERRACE_TEST_TOOL_MODELS=1 go test -p 1 -count 1 -timeout 1h -v -run '^TestToolModels' \
		./internal/prompt/tokenizer ./internal/prompt/chat $(ARGS)
	TERRACE_TEST_TOOL_MODELS=1 TERRACE_TEST_BINARY='$(CURDIR)/bin/terrace' go test -C test/sdktest -count 1 -timeout 1h -v -run '^TestToolModels' . $(ARGS)

CLIENT_MODEL ?= HuggingFaceTB/SmolLM3-3B
CLIENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5 \
	ai@7.1.5 @ai-sdk/openai@4.0.133 @ai-sdk/openai-compatible@3.0.103 @ai-sdk/anthropic@4.0.119 zod@4.6.7

# The versions are in this file, so a change of it installs any that are new.
bin/clients/ready: Makefile
	npm install --silent --save-exact --prefix $(@D) $(CLIENTS)
	touch $@

# The AI SDK needs Node 22 or later, and OpenCode would download ripgrep.
bin/clients-runtime/bin/node:
	micromamba create --quiet --yes --prefix '$(CURDIR)/bin/clients-runtime' --override-channels --channel conda-forge nodejs=24.16 ripgrep=15.2 >/dev/null

# $(call clients,FLAGS) runs the clients' tests with only a loopback network.
clients = go test -c -o bin/clients.test ./test/clienttest && cd test/clienttest && \
	PATH='$(CURDIR)/bin/clients-runtime/bin:$(PATH)' TERRACE_TEST_CLIENTS='$(CURDIR)/bin/clients/node_modules/.bin' \
	unshare -rn sh -c 'ip link set lo up && exec "$$@"' sh ../../bin/clients.test -test.v -test.timeout 1h $(1) $(ARGS)

# Needs npm, micromamba, unshare and ip.
test-clients-scripted: bin/clients/ready bin/clients-runtime/bin/node
	$(call clients,-test.skip Model)

# Also needs 16 GB of memory, and downloads the model, 6 GB.
test-clients: build bin/clients/ready bin/clients-runtime/bin/node
	TERRACE_TEST_MODEL='$(CLIENT_MODEL)' go test -count 1 -run '^TestTheModelIsHere$$' ./test/clienttest
	export HF_HUB_OFFLINE=1 TERRACE_TEST_MODEL='$(CLIENT_MODEL)' TERRACE_TEST_BINARY='$(CURDIR)/bin/terrace' && $(call clients)

bin/llama/bin/llama-server:
	micromamba create --quiet --yes --prefix '$(CURDIR)/bin/llama' --override-channels --channel conda-forge 'llama.cpp=9222=cpu*' >/dev/null

# Needs micromamba. It downloads llama.cpp, and the model, 270 MB.
test-llama: bin/llama/bin/llama-server
	TERRACE_TEST_MODEL=$(TEST_MODEL) TERRACE_TEST_LLAMA_SERVER='$(CURDIR)/$<' \
		go test -count 1 -timeout 30m -v -run '^TestLlama' ./internal/bench/matrix

bin/lm-eval/ready: scripts/requirements.txt | bin/uv/bin/uv
	bin/uv/bin/uv venv --quiet --clear --python python3 $(@D)
	bin/uv/bin/uv pip install --quiet --system-certs --python $(@D) --constraint $< 'lm-eval[api,hf]==0.4.13'
	touch $@

# Installs lm-evaluation-harness with PyTorch, and downloads the model, 270 MB.
test-eval: build bin/lm-eval/ready
	TERRACE_TEST_MODEL=$(TEST_MODEL) TERRACE_TEST_BINARY='$(CURDIR)/bin/terrace' TERRACE_TEST_EVAL_PYTHON='$(CURDIR)/bin/lm-eval/bin/python' \
		go test -count 1 -timeout 30m -v ./test/evaltest

# Needs etcd, unshare, nsenter and ip. It has a network of its own.
test-pool:
	TERRACE_TEST_HOSTS=1 go test -count 1 -exec 'unshare -rn' -v -run '^TestHosts' ./test/pooltest

# Needs chromium. TERRACE_TEST_SCREENSHOTS names a folder for pictures of the pages.
test-ui:
	go test -tags browser -count 1 -timeout 5m ./test/uitest $(ARGS)

bin/uv/bin/uv:
	python3 -m venv bin/uv && bin/uv/bin/pip install --quiet uv==0.13.15

# An environment for the client alone, and one for each engine.
.PRECIOUS: bin/python-%/ready
bin/python-%/ready: connectors/requirements/%.txt connectors/requirements/client.txt connectors/pyproject.toml bin/uv/bin/uv
	bin/uv/bin/uv venv --quiet --clear --python python3 $(@D)
	bin/uv/bin/uv pip install --quiet --system-certs --python $(@D) --prerelease allow -r $< -e connectors \
		$(addprefix --override ,$(wildcard connectors/requirements/$*-overrides.txt))
	touch $@

# $(call python,ENVIRONMENT) begins a command in it.
python = cd connectors && TERRACE_TEST_BINARY='$(CURDIR)/bin/terrace' PATH='$(CURDIR)/bin/python-$(1)/bin:$(PATH)' python

test-python: build bin/python-client/ready
	$(call python,client) -m pytest -q tests/client $(ARGS)

test-connectors: test-python test-sglang test-vllm

# Needs npm, unshare and ip. SGLang, Claude Code and Codex run with only a loopback network.
test-sglang: build bin/python-sglang/ready bin/clients/ready
	TERRACE_TEST_CLIENTS='$(CURDIR)/bin/clients/node_modules/.bin' \
		unshare -rn sh -c "ip link set lo up && $(call python,sglang) -m pytest -q tests/sglang $(ARGS)"

# Installs a CPU build of vLLM, and downloads the model.
test-vllm: build bin/python-vllm/ready
	$(call python,vllm) -m pytest -q tests/vllm $(ARGS)

# ARGS names a trace, as in ARGS=/data/coding-agents.jsonl.xz.
bench-sglang-agents: build bin/python-sglang/ready
	$(call python,sglang) -m bench.agents $(ARGS)

bench-connectors: build bin/python-sglang/ready
	$(call python,sglang) -m bench.reads $(ARGS)

# conda-forge's llama.cpp has no AVX, so the race compiles one for this processor. A cached wheel may be for another.
NATIVE_LLAMA := -DGGML_NATIVE=ON -DLLAMA_BUILD_TOOLS=ON -DLLAMA_BUILD_SERVER=ON -DLLAMA_TOOLS_INSTALL=ON -DLLAVA_BUILD=OFF \
	-DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_RPATH=$$ORIGIN/../lib

# GCC 12 takes the set-up of AMX's tiles for dead stores, and without those llama.cpp crashes on quantised weights.
AMX_FLAGS = $(if $(shell grep -m 1 amx_int8 /proc/cpuinfo),-fno-tree-dse -fno-dse)

bin/llama-native/bin/llama-server: | bin/uv/bin/uv
	CXXFLAGS='$(AMX_FLAGS)' CMAKE_ARGS='$(NATIVE_LLAMA)' bin/uv/bin/uv pip install --system-certs --python python3 --target bin/llama-native --no-deps --no-binary llama-cpp-python \
		--cache-dir bin/llama-build/cache --config-setting build-dir='$(CURDIR)/bin/llama-build/objects' llama-cpp-python==0.3.38
	rm -rf bin/llama-build

# Terrace against llama.cpp and vLLM. A peer that does not install is reported in the tables.
race: build
	-$(MAKE) --keep-going bin/llama-native/bin/llama-server bin/python-vllm/ready
	go build -o bin/race ./internal/bench/race
	bin/race $(ARGS)

soak:
	TERRACE_TEST_SOAK=20m go test -count 1 -timeout 30m -v -run '^TestSoak' ./test/pooltest

# NVIDIA's compiler and headers, 50 MB. Nothing here needs a GPU.
TOOLKIT := $(CURDIR)/bin/toolkit/targets/$(shell uname -m | sed s/aarch64/sbsa/)-linux
EMULATOR := internal/engine/cuda/testdata/emulator
CUDNN_PARTS := cudnn cudnn_graph cudnn_heuristic cudnn_engines_precompiled cudnn_engines_runtime_compiled

bin/toolkit: .ci/cuda.txt
	rm -rf $@
	micromamba create --quiet --yes --prefix '$(CURDIR)/$@' --channel conda-forge --no-deps --file $< >/dev/null
	cp $@/include/cudnn*.h '$(TOOLKIT)/include'
	touch $@

bin/emulator: bin/toolkit $(wildcard $(EMULATOR)/*)
	rm -rf $@ $@.new && mkdir -p $@.new && cp $(EMULATOR)/device.h $(EMULATOR)/interface.h $@.new
	go mod download github.com/NVIDIA/go-nvml
	g++ -std=c++17 -O2 -march=native -fopenmp-simd -fno-strict-aliasing -fcf-protection=none -fno-semantic-interposition -Wall -Wextra -Werror -shared -fPIC -Wl,-Bsymbolic \
		-isystem '$(TOOLKIT)/include' -isystem "$$(go list -m -f '{{.Dir}}' github.com/NVIDIA/go-nvml)/pkg/nvml" \
		$(EMULATOR)/*.cc -o $@.new/libemulator.so
	for name in cuda.so.1 nvidia-ml.so.1 nvrtc.so.13 cublasLt.so.13 $(CUDNN_PARTS:=.so.9); do ln -s libemulator.so $@.new/lib$$name; done
	mv $@.new $@

test-cuda: test-cuda-compiled test-cuda-emulated test-cuda-servers

SPILLS := ^TestKernelsCompileWithoutSpills$$

# CI runs this at the lowest priority, so it may last as long as all of CI.
test-cuda-compiled: bin/toolkit
	TERRACE_TEST_TOOLKIT='$(TOOLKIT)' go test -count 1 -timeout 1h -run '$(SPILLS)' ./internal/engine/cuda $(ARGS)

# Compiled kernels are cached beside the emulator, and go when it changes.
EMULATED := GOCACHE="$$(go env GOCACHE)" XDG_CACHE_HOME='$(CURDIR)/bin/emulator/cache' \
	TERRACE_TEST_TOOLKIT='$(TOOLKIT)' TERRACE_TEST_EMULATOR='$(CURDIR)/bin/emulator'

test-cuda-emulated: bin/emulator
	$(EMULATED) go test -count 1 -timeout 1h -skip '$(SPILLS)' ./internal/engine/cuda/nvidia ./internal/engine/cuda $(ARGS)

test-cuda-servers: bin/emulator
	$(EMULATED) go test -count 1 -run ^TestGPU ./test/e2e $(ARGS)

# The second is the release that PyTorch 2.11 installs.
CUDNN_RELEASES ?= cu12-9.10.2.21 cu13-9.19.0.56 cu13-9.29.0.40
CUDNN_NEEDS_cu12 := nvidia-cuda-nvrtc-cu12==12.8.93 nvidia-cublas-cu12==12.8.4.1
CUDNN_NEEDS_cu13 := nvidia-cuda-nvrtc==13.0.88 nvidia-cublas==13.1.0.3

bin/cudnn/%: | bin/uv/bin/uv
	rm -rf $@.new
	bin/uv/bin/uv pip install --quiet --system-certs --no-cache --python python3 --no-deps --target $@.new \
		nvidia-cudnn-$(subst -,==,$*) $(CUDNN_NEEDS_$(firstword $(subst -, ,$*)))
	mv $@.new $@

# Builds plans with the real cuDNN, for cards that are only described. It installs 5 GB, and needs no GPU.
test-cudnn: bin/toolkit $(CUDNN_RELEASES:%=bin/cudnn/%)
	TERRACE_TEST_TOOLKIT='$(TOOLKIT)' TERRACE_TEST_CUDNN='$(subst $() ,:,$(CUDNN_RELEASES:%=$(CURDIR)/bin/cudnn/%))' \
		go test -count 1 -timeout 20m -v -run '^TestRealCuDNN' ./internal/engine/cuda/nvidia $(ARGS)

gpu-bundle:
	scripts/gpu/bundle.sh bin/gpu-bundle

# These linters analyse every dependency too, which takes minutes for the SDKs.
WHOLE_PROGRAM_LINTERS := govet,staticcheck,nilnesserr,wastedassign

# .ci/tools.txt lists the programs that this needs.
lint:
	golangci-lint run
	cd test/sdktest && golangci-lint run --disable $(WHOLE_PROGRAM_LINTERS)
	$(CC) -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -fsyntax-only internal/engine/cpu/*.c
	[ "$$(uname -m)" != x86_64 ] || $(CC) -std=c11 -Wall -Wextra -Werror -fsyntax-only kvstore/internal/seal/*.c
	cd proto && $(BUF) lint
	cd internal/gateway/ui && biome ci --colors off --error-on-warnings && tsc
	ruff check scripts connectors
	mypy --strict --ignore-missing-imports --allow-untyped-decorators --cache-dir /dev/null scripts
	cd connectors && mypy --cache-dir /dev/null terrace_kv bench
	shellcheck deploy/recipes/*.sh .ci/run scripts/gpu/run scripts/gpu/bundle.sh scripts/check_deploy.sh

# The Python package reads descriptors, since generated code would tie it to one release of protobuf.
PROTOCOL := connectors/terrace_kv/protocol.binpb
DESCRIPTORS := --as-file-descriptor-set --exclude-source-info --path terrace/v1/store.proto --path terrace/v1/connector.proto

generate:
	cd proto && $(BUF) generate && $(BUF) build $(DESCRIPTORS) -o ../$(PROTOCOL)

check-generated:
	@out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && cd proto && $(BUF) generate -o "$$out" && \
		diff -r -x '*.proto' -x headers.go terrace "$$out/terrace" && $(BUF) build $(DESCRIPTORS) -o - | cmp - ../$(PROTOCOL) || \
		{ echo 'generated code is stale: run make generate'; exit 1; }
	go mod tidy -diff
	go mod tidy -C test/sdktest -diff
