TEST_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
MODEL ?= $(TEST_MODEL)
BUF ?= go tool -modfile=../tools/go.mod buf

.PHONY: build run bench test test-real lint generate check-generated

build:
	go build -o bin/terrace ./cmd/terrace

# ARGS takes more flags, such as ARGS='--port 9000'.
run: build
	exec bin/terrace serve --model '$(MODEL)' $(ARGS)

bench: build
	bin/terrace bench engine --model '$(MODEL)' $(ARGS)

test:
	go test -race ./...

# Downloads the model, 270 MB.
test-real:
	TERRACE_TEST_MODEL=$(TEST_MODEL) go test -p 1 -count 1 -timeout 30m -v -run '^TestReal' \
		./internal/tokenizer ./internal/chat ./internal/engine/cpu ./internal/e2e

# .ci/tools.txt lists the programs that this needs.
lint:
	go vet ./...
	golangci-lint run
	$(CC) -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -fsyntax-only internal/engine/cpu/*.c
	cd proto && $(BUF) lint
	ruff check scripts
	mypy --strict --ignore-missing-imports --allow-untyped-decorators --cache-dir /dev/null scripts
	shellcheck .ci/run

generate:
	cd proto && $(BUF) generate

check-generated:
	@out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && cd proto && $(BUF) generate -o "$$out" && \
		diff -r -x '*.proto' terrace "$$out/terrace" || { echo 'generated code is stale: run make generate'; exit 1; }
	go mod tidy -diff
