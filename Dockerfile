ARG BUILD_IMAGE=golang:1.26
ARG BASE_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.release=${VERSION}" -o /out/ ./cmd/allclear ./cmd/allclear-hook \
 && mkdir /empty

FROM ${BASE_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
# A new volume mounted here takes this folder's owner.
COPY --from=build --chown=65532:65532 /empty /data
ENV ALLCLEAR_DATA_DIR=/data
USER 65532:65532
EXPOSE 4222 8080
ENTRYPOINT ["/allclear"]
CMD ["serve"]
