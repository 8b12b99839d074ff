# Dask's configuration for mutual TLS, the same for the scheduler, the workers and the client.
# Name it in DASK_CONFIG, and use tls:// addresses. make-certificates.sh writes the three files.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      min-version: 1.3
      ca-file: /etc/dnorm/tls/ca.pem
      scheduler: &member
        cert: /etc/dnorm/tls/cert.pem
        key: /etc/dnorm/tls/key.pem
      worker: *member
      client: *member
