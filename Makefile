PREFIX ?= /usr/local
GO ?= go
GOLANGCI_LINT ?= golangci-lint
# Extra flags for go test, such as -race.
TESTFLAGS ?=
# With Firecracker in PATH and no working KVM, `make test-long` takes far longer: see CONTRIBUTING.md.
TESTTIMEOUT ?= 90m
# SQLite compiles three times as fast as with -O2, and no request waits for it.
export CGO_CFLAGS ?= -O1
# With another CPU in GOARCH, build also writes bin/rouse-GOARCH, and dist packs that. All else is built for this machine.
CROSS := $(filter-out $(shell $(GO) env GOHOSTARCH),$(GOARCH))
unexport GOARCH
PROGRAMS = hostd/internal/drivers/embedded/programs

.PHONY: init build demo test test-long test-server lint bench dist install clean

# rouse embeds three static programs: the init of containers and VMs, a supervisor for processes, and a web server for static sites.
init:
	CGO_ENABLED=0 GOOS=linux GOARCH=$(PROGRAMS_ARCH) $(GO) build -trimpath -buildvcs=false -ldflags='-s -w' -o $(PROGRAMS)/ \
		./hostd/internal/drivers/guest/rouse-init ./hostd/internal/drivers/process/rouse-supervisor ./hostd/internal/drivers/static/rouse-static

build: init
	$(if $(CROSS),packaging/cross $(CROSS) bin/rouse-$(CROSS))
	$(GO) build -trimpath -o bin/rouse ./cmd/rouse

# Go misses a git worktree's commit, and takes that of any repository around a tree that has no .git.
COMMIT = $(shell test -e .git && git rev-parse -q --verify --short=12 HEAD 2>/dev/null)
CHANGES = $(if $(shell git --no-optional-locks status --porcelain),+changes)
STAMP = $(if $(COMMIT),-ldflags=-X=rouse/internal/base/version.linked=$(COMMIT)$(CHANGES),-buildvcs=false)
build: export GOFLAGS := $(STAMP) $(shell $(GO) env GOFLAGS)

demo: build
	bin/rouse dev --demo

# Go's test cache does not see the programs that tests run, so -count=1 turns it off.
test: init
	$(GO) test -count=1 -timeout $(TESTTIMEOUT) -parallel 6 $(TESTFLAGS) ./...

# Every test, with the long ones and the full repetitions. The command line must compile for macOS too.
test-long:
	ROUSE_TEST_LONG=1 $(MAKE) test
	GOOS=darwin $(GO) build -race=false -gcflags=all='-N -l -dwarf=false' ./cmd/internal/cli

# Boots emulated Debian servers, and runs the package on them. It needs root on Debian, and installs what it lacks.
test-server: init
	servers=$$(.ci/servers) && ROUSE_TEST_SERVERS=$$servers ROUSE_TEST_EMULATED=1 ROUSE_TEST_STRICT=1 \
		$(GO) test -count=1 -timeout 2h -v -run '^TestOnDebian' $(TESTFLAGS) ./e2e

# The linter would share findings between checkouts, and look for their nolint in the wrong one.
lint: export GOLANGCI_LINT_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rouse-lint$(CURDIR)
lint:
	$(GO) vet ./...
	$(GOLANGCI_LINT) run
	tsc -p cmd/internal/dashboard

# The competitors that are not installed are left out: see docs/reference/performance.md.
bench: build
	bin/rouse loadtest race
	bin/rouse loadtest cold
	bin/rouse loadtest herd
	bin/rouse loadtest stampede
	bin/rouse loadtest slow
	bin/rouse loadtest sleepers
	bin/rouse loadtest batch
	bin/rouse loadtest jobs
	bin/rouse loadtest previews
	$(GO) test ./hostd -run '^$$' -bench Placements -benchtime 5000x
	$(GO) test ./e2e -run '^$$' -bench Routing -benchtime 1x
	$(GO) test ./e2e -run '^$$' -bench 'Keystroke|Copy' -benchtime 5x

dist: build
	packaging/build bin/rouse$(CROSS:%=-%) dist bin/rouse

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/rouse "$(DESTDIR)$(PREFIX)/bin/rouse"

clean:
	rm -rf bin dist $(PROGRAMS)/rouse-*
