# The image for job.yaml and assist.yaml. None is published, and no test builds it. From the top of the repository:
#
#   docker build -f deploy/Dockerfile --build-arg VERSION="$(hack/version)" -t kubectl-vmdrain .

ARG BUILD_IMAGE=golang:1.26
# The command of a roll needs a base that has something to run.
ARG BASE_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY pkg pkg
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /kubectl-vmdrain ./cmd/kubectl-vmdrain

FROM ${BASE_IMAGE}
COPY LICENSE /licenses/LICENSE
COPY --from=build /kubectl-vmdrain /usr/local/bin/kubectl-vmdrain
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/kubectl-vmdrain"]
