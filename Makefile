VERSION ?= $(shell cat VERSION 2>/dev/null || git describe --tags --always --dirty 2>/dev/null || echo devel)
MODULE := github.com/holdfast-csi/holdfast
LDFLAGS := -s -w -X $(MODULE)/pkg/internal/version.Version=$(VERSION)
# One set of flags for everything but the race detector, so that each package is compiled once.
GO := CGO_ENABLED=0 GOFLAGS="$(GOFLAGS) -trimpath" go
SCRATCH := test/tools/scratch.sh
HARNESS := HOLDFAST_BIN=$(CURDIR)/bin $(SCRATCH) env
REAL_DRIVERS := -ebs='$(EBS)' -cinder='$(CINDER)'

ARCHES := amd64 arm64

# Two faults of any kind are too many states for a backend that can be asked, so those searches take the faults that bear on evidence.
EVIDENCE := lies|silent|stops|terminated|Node.is|autoscaler|Karpenter|restarts
DEEP_BOUNDS := 1/2+late 1/2+slow 2/1+slow 1/2+hold 2/1+lost 2/1+heal 2/1+probe+heal+restore:etcd 2/1+revoke:deletes|outside|restarts 1/2+revoke:deletes|outside|misses|restarts 1/2+lost $(foreach backend,probe ec2 list omit,1/2+$(backend)+lost:$(EVIDENCE))

.PHONY: build vendor lint test unit transcripts explore e2e charts demo drivers realnode bench deaths chaos fuzz image dist clean

build:
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

vendor:
	go mod vendor

# Cached findings hold absolute paths. In a cache shared with another checkout
# they would miss the path rules of .golangci.yml.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint
lint:
	$(GO) vet ./...
	tool=$$(test/tools/install.sh golangci-lint) && CGO_ENABLED=0 GOFLAGS="$(GOFLAGS) -trimpath" $$tool/golangci-lint run

test: unit e2e

# The planner has one goroutine, and its tests are ten times slower under the race detector.
unit:
	$(SCRATCH) go test -trimpath -race $$(go list ./pkg/... | grep -v /plan$$)
	$(GO) test -count=1 ./pkg/internal/plan

transcripts:
	$(GO) test -count=1 -run='Transcripts/$(RUN)' ./pkg/internal/plan -update

explore:
	$(GO) test -count=1 -v -timeout=0 -run=Walks ./pkg/internal/plan -days=$(or $(DAYS),366) -seed=$(or $(SEED),1)
	$(GO) test -count=1 -v -timeout=0 -run=NoBrokenPromise ./pkg/internal/plan -states=$(or $(STATES),900000) -bounds='$(or $(BOUNDS),$(DEEP_BOUNDS))'

# The tests mostly wait, so many run at once.
e2e: build
	$(HARNESS) HOLDFAST_PEER='$(abspath $(PEER))' $(GO) test -count=$(or $(COUNT),1) -parallel=24 -timeout=60m -run='$(RUN)' $(ARGS) ./test/e2e

charts: build
	$(HARNESS) $(GO) test -count=1 $(ARGS) ./test/charts -ebs-chart='$(abspath $(EBS_CHART))' -cinder-chart='$(abspath $(CINDER_CHART))'

demo: build
	$(HARNESS) $(GO) run ./test/cmd/demo -incident='$(or $(INCIDENT),failover)' -timers='$(or $(TIMERS),short)' -driver='$(DRIVER)' $(REAL_DRIVERS)

drivers: build
	$(HARNESS) $(GO) run ./test/cmd/drivers $(REAL_DRIVERS) -only='$(ONLY)' -- $(FLAGS)

realnode: build
	$(HARNESS) $(GO) run ./test/cmd/realnode $(REAL_DRIVERS) -only='$(ONLY)' -- $(FLAGS)

bench: build
	$(HARNESS) $(GO) run ./test/cmd/bench -peer='$(PEER)' -ebs='$(EBS)' -only='$(ONLY)'

deaths: build
	$(HARNESS) $(GO) run ./test/cmd/deaths -peer='$(PEER)'

chaos: build
	$(HARNESS) $(GO) run ./test/cmd/chaos -seed='$(or $(SEED),0)' -duration='$(or $(DURATION),5m)' -- $(FLAGS)

fuzz:
	for target in FuzzRecord FuzzSaved; do $(GO) test -run=NONE -fuzz=$$target -fuzztime=$(or $(DURATION),30s) ./pkg/api || exit; done

image:
	mkdir -p dist
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch $(GO) build -ldflags '$(LDFLAGS)' -o dist/csi-attacher-linux-$$arch ./cmd/csi-attacher || exit; \
	done
	$(GO) run ./deploy/image -o dist/holdfast-image.tar -version '$(VERSION)' $(foreach arch,$(ARCHES),$(arch)=dist/csi-attacher-linux-$(arch))

# The source archive holds the committed files and vendor/, and builds offline.
dist: image
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch $(GO) build -ldflags '$(LDFLAGS)' -o dist/kubectl-holdfast-linux-$$arch ./cmd/kubectl-holdfast || exit; \
	done
	rm -rf dist/holdfast
	git archive --prefix=holdfast/ HEAD | tar -x -C dist
	cd dist/holdfast && go mod vendor && echo '$(VERSION)' >VERSION
	tar -czf dist/holdfast-source.tar.gz -C dist holdfast
	rm -rf dist/holdfast
	cd dist && sha256sum csi-attacher-* kubectl-holdfast-* holdfast-* >SHA256SUMS

clean:
	rm -rf .cache bin dist vendor
