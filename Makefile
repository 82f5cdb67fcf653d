export CGO_ENABLED = 0

GO        ?= go
VERSION   ?= $(shell hack/version)
PREFIX    ?= /usr/local
BINDIR    ?= $(PREFIX)/bin
DIST      ?= dist
PLATFORMS ?=
MORE_VMS  ?= 0
SCENE     ?= small

# A release is built with -trimpath. With it everywhere, tests, releases and all checkouts share what is compiled.
export GOFLAGS := $(shell $(GO) env GOFLAGS) -trimpath

PLUGIN := kubectl-vmdrain
# The plugin acts on the name under which it is called.
LINKS  := kubectl_complete-vmdrain oc-vmdrain oc_complete-vmdrain

.PHONY: build install test lint vet race vuln demo lab lab-binary bench bench-assist bench-capacity bench-growth bench-plan docs dist clean help

build: ## Build bin/kubectl-vmdrain
	$(GO) build -ldflags '-X main.version=$(VERSION)' -o bin/$(PLUGIN) ./cmd/$(PLUGIN)

install: build ## Install the plugin and its completion links in BINDIR (PREFIX/bin)
	mkdir -p "$(DESTDIR)$(BINDIR)"
	install -m 0755 bin/$(PLUGIN) "$(DESTDIR)$(BINDIR)/$(PLUGIN)"
	for link in $(LINKS); do ln -sf $(PLUGIN) "$(DESTDIR)$(BINDIR)/$$link" || exit; done

# The packages that start goroutines, or are called from several. The planner is pure, and far slower under -race.
CONCURRENT := ./internal/act/... ./internal/command/... ./internal/engine/... ./internal/kube/... \
	./internal/reconcile/... ./internal/render/... ./internal/source/live/... ./pkg/...
OTHERS      = $(filter-out $(shell $(GO) list $(CONCURRENT)),$(shell $(GO) list ./...))

# Go's test cache sees neither the commit nor the plugin that the end-to-end tests build, so it is turned off.
# Less garbage collection saves the compiler, the linters and the tests a good deal of CPU.
test: export GOGC = 300
test: lint vet ## Run the linters, the unit tests and the end-to-end tests (needs a C compiler)
	CGO_ENABLED=1 $(GO) test -vet=off -race $(CONCURRENT)
	@echo "$(GO) test (all other packages)"
	@$(GO) test -vet=off -count=1 -timeout 20m $(OTHERS)

lint: ## Run golangci-lint
	linter=$$(hack/tool golangci-lint) && "$$linter" run

vet: ## Run go vet
	$(GO) vet ./...

race: ## Run every test, and the plugin in every end-to-end test, under the race detector
	CGO_ENABLED=1 VMDRAIN_E2E_RACE=all $(GO) test -race -timeout 60m ./...

# It is no part of `make test`, since its result changes with a database that it has to fetch.
vuln: ## Look for known vulnerabilities in what the plugin and the Go API call
	checker=$$(hack/tool govulncheck) && "$$checker" ./cmd/... ./pkg/...

# The lab is built and not started by `go run`, so that signals reach it and it can clean up.
lab-binary:
	$(GO) build -o bin/vmdrain-lab ./test/lab/cmd/lab

demo: build lab-binary ## Start a lab cluster, drain one of its nodes, and stop
	exec bin/vmdrain-lab demo --plugin-dir bin

lab: build lab-binary ## Start a lab cluster to play with; MORE_VMS=200 fills its first node, and SCENE=window is the manual's
	exec bin/vmdrain-lab up --plugin-dir bin --scene $(SCENE) --more-vms $(MORE_VMS)

bench: bench-growth bench-assist ## Run bench-growth and bench-assist, then measure a drain, a window, the estimates and a shutdown
	$(GO) run ./test/bench

bench-assist: build ## Measure assist in a lab of 100 nodes and 5,000 VMs, idle and during an update
	$(GO) test ./test/scale -run '^$$' -bench Assist -benchtime 1x -timeout 30m

bench-capacity: build ## Measure --make-room and --failover on a large cluster that is nearly full
	$(GO) test ./test/scale -run '^$$' -bench Capacity -benchtime 3x -timeout 30m

bench-growth: build ## Measure what ten times the cluster costs a check and a roll's dry run
	$(GO) test ./test/scale -run '^$$' -bench Growth -benchtime 1x -timeout 30m

bench-plan: build ## Measure planning on a large saved cluster
	$(GO) test ./test/scale -run '^$$' -bench 'Plan|Budgets|YAML|Load' -benchtime 3x -timeout 30m

docs: ## Regenerate the flag reference
	$(GO) test ./internal/cli -run TestFlagReference -update

dist: ## Build archives and the krew manifest in DIST; PLATFORMS=linux/amd64 narrows it
	hack/dist "$(VERSION)" "$(DIST)" $(PLATFORMS)

clean: ## Remove bin and dist
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)
