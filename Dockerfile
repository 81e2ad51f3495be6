# `make image` builds an equivalent image without Docker.
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
ARG TARGETARCH
ARG VERSION=devel
WORKDIR /src
COPY go.mod go.sum Makefile ./
RUN go mod download
COPY cmd cmd
COPY pkg pkg
RUN GOARCH=$TARGETARCH make build VERSION=$VERSION

FROM scratch
ARG VERSION=devel
LABEL org.opencontainers.image.title=holdfast \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/csi-attacher /csi-attacher
USER 65532:65532
ENTRYPOINT ["/csi-attacher"]
